"""The index against plain Python, and against an index built afresh from a snapshot."""

import random
from fractions import Fraction

import numpy as np
import pytest

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.ledger import snapshot
from tallyard.model.constraints import Constraints, Requirement, Toleration
from tallyard.model.resources import NOTHING, Resources, fits_in
from tallyard.placement import index as index_module
from tallyard.placement.admission import admits
from tallyard.placement.demand import Demand
from tallyard.placement.devices import choose_devices
from tallyard.placement.index import SKIP, NodeIndex
from tests.support.rounds import GPU, Pool, claim, grouped_links, node, release

WIRINGS = [
    (4, grouped_links([0, 2], [1, 3])),
    (8, grouped_links([0, 1, 2, 3], [4, 5], [6, 7])),
    (18, grouped_links([0, 1, 2, 3], *([n] for n in range(4, 18)))),
    (2, {}),
    (0, {}),
]
SIZE = Requirement(key="size", operator="Gt", values=("1",))
NOT_A = Requirement(key="model", operator="NotIn", values=("a",))
UNSIZED = Requirement(key="size", operator="DoesNotExist")
NAMED = Requirement(key="metadata.name", operator="In", values=("n1", "n2"), field=True)
CONSTRAINTS = [
    Constraints(),
    Constraints(),
    Constraints(tolerations=(Toleration(operator="Exists"),)),
    Constraints(selector=(("model", ("a", "b")),)),
    Constraints(selector=(("absent", ("a",)),)),
    Constraints(affinity=(((SIZE, NOT_A), (), (NAMED,)),)),
    Constraints(affinity=(((UNSIZED,),), ((NOT_A,),))),
    Constraints(reserved_for="eng/ml"),
]


class History:
    def __init__(self, seed, placement):
        self.random = random.Random(seed)
        self.engine = Engine("default")
        self.ledger, self.index = self.engine.ledger, self.engine.scheduler.index
        self.count = 0
        fixed = {"estimator": "fixed", "resources": {"cpu": 4}}
        weights = {"cpu": 0.5, GPU: 3}
        self.send(
            {"type": "pool", "placement": placement, "weights": weights, "oversubscription": fixed}
        )

    def pick(self, *choices):
        return self.random.choice(choices)

    def send(self, *events):
        record = self.engine.round(0, [*map(event_from, events)])
        assert "Reject" not in repr(record.commands)

    def resources(self):
        devices = {GPU: self.pick(0, 0, 0.25, 0.6, 1, 2, 4), "disk": self.pick(0, 0, 0, 5)}
        return {"cpu": self.pick(0, 1, 3, 7), "memory": self.pick("1Gi", "9Gi"), **devices}

    def demand(self):
        scavenged = self.pick(NOTHING, NOTHING, NOTHING, Resources.parse({"cpu": 3}))
        physical = Resources.parse(self.resources() | ({"cpu": 0} if scavenged else {}))
        return Demand(physical, scavenged, self.pick(*CONSTRAINTS), self.pick("prefer", "best"))

    def node(self, name):
        count, topology = self.pick(*WIRINGS)
        resources = {"cpu": self.pick(8, 24), "memory": "32Gi", GPU: count, "disk": self.pick(0, 9)}
        effects = self.pick([], [], [], ["NoSchedule"], ["PreferNoSchedule"])
        return node(
            name,
            resources,
            topology=topology,
            labels=self.pick({}, {"model": self.pick(*"abc"), "size": self.pick("1", "2", "x")}),
            taints=[{"key": "t", "effect": effect} for effect in effects],
            reservations=self.pick({}, {}, {}, {self.pick("eng", "web"): {"cpu": 1}}),
        )

    def claim(self):
        self.count += 1
        tier, selector = self.pick("firm", "lent", "scavenged"), self.pick({}, {}, {"model": "a"})
        return claim(f"c{self.count}", self.resources(), tier=tier, selector=selector)

    def step(self):
        name = f"n{self.random.randrange(40)}"
        health = {"resource": GPU, "device": self.pick(0, 1), "healthy": self.pick(True, False)}
        events = [
            *[self.node(name)] * 3,
            *[self.claim()] * 8,
            *[release(self.pick("none", *self.ledger.claims))] * 3,
            {"type": self.pick("node_down", "node_drain"), "node": name},
            {"type": "device_health", "node": name, **health},
            self.pick(
                {"type": "subscribe", "framework": "f", "roles": ["web"]},
                {"type": "unsubscribe", "framework": "f"},
                {"type": "pool", "device_score": self.pick(*["sum"] * 5, "ring")},
            ),
        ]
        self.send(self.pick(*events))


def shown(index, demand):
    names = []
    assert index.first(demand, lambda node: names.append(node.name) or SKIP, "test") is None
    return names


def answers(index, demand):
    among, slots = [], np.arange(len(index.ledger.slots))[::-1]
    index.first_among(demand, lambda node: among.append(node.name), slots)
    return {
        "first": shown(index, demand),
        "rank": among,
        "admitted": index.admitted(demand.constraints).nonzero()[0].tolist(),
        "any": index.any_admitted(demand.constraints),
        "copies": {slot: n for slot, n in enumerate(index.copies(demand).tolist()) if n},
        "nearest": [node.name for node in index.nearest(demand)],
    }


def fits(ledger, demand, room, links):
    amount, score = demand.physical.amounts.get(GPU), ledger.settings.device_score
    return (
        fits_in(demand.physical.items, room.free)
        and fits_in(demand.scavenged.items, room.scavengeable)
        and (not amount or choose_devices(room.banks[GPU], amount, links, score) is not None)
    )


def flags(ledger, demand, node):
    unoffered = {name: free - node.offered.get(name, 0) for name, free in node.room.free.items()}
    return (
        demand.constraints.would_rather_avoid(node.spec.taints),
        not fits(ledger, demand, node.room, "best"),
        not fits_in(demand.physical.items, unoffered),
    )


def fullness(ledger, demand, node):
    parts = [(item, node.room.free, node.spec.resources) for item in demand.physical.items]
    parts += [(item, node.room.scavengeable, node.supply) for item in demand.scavenged.items]
    return sum(
        Fraction(ledger.settings.weights.get(name, 1))
        * (1 - Fraction(free[name] - amount, capacity.amounts[name]))
        for (name, amount), free, capacity in parts
    )


def check_against_plain_python(ledger, demand, found):
    admitted = [node for node in ledger.slots if node and admits(demand.constraints, node.spec)]
    undrained = [node for node in admitted if not node.drained]
    fitting = [node for node in undrained if fits(ledger, demand, node.room, demand.links)]
    assert found["admitted"] == [node.slot for node in admitted]
    assert found["any"] == bool(admitted)
    assert sorted(found["first"]) == sorted(node.name for node in fitting)
    assert found["rank"] == found["first"]
    assert {node.slot for node in fitting} <= found["copies"].keys()
    sign = {"binpack": -1, "spread": 1, "fragmentation": 0}[ledger.settings.placement]
    order = [
        (flags(ledger, demand, node), sign * fullness(ledger, demand, node))
        for node in map(ledger.nodes.get, found["first"])
    ]
    assert order == sorted(order)
    wanted = demand.physical.items
    assert sorted(found["nearest"]) == sorted(
        n.name for n in undrained if fits_in(wanted, n.usable)
    )


@pytest.mark.parametrize("placement", ["fragmentation", "binpack", "spread"])
@pytest.mark.parametrize("seed", range(3))
def test_a_lived_index_answers_as_a_fresh_one_and_as_plain_python(seed, placement):
    history = History(seed, placement)
    demands, nonempty = [history.demand() for _ in range(12)], 0
    for step in range(400):
        history.step()
        if step % 8 == 0:
            fresh = NodeIndex(snapshot.load(snapshot.dump(history.ledger)))
            for demand in [*history.random.sample(demands, 4), history.demand()]:
                found = answers(history.index, demand)
                assert found == answers(fresh, demand)
                check_against_plain_python(history.ledger, demand, found)
                nonempty += len(found["first"]) > 1
    assert nonempty > 30


def pool_of(count, **settings):
    pool = Pool(restore=False, **settings)
    pool.send(*(node(f"n{number}", {"cpu": 8}) for number in range(count)))
    return pool, pool.engine.scheduler.index, Demand(Resources.parse({"cpu": 1}))


def test_a_refusal_is_remembered_until_the_node_changes():
    pool, index, demand = pool_of(3)
    assert (
        index.first(demand, lambda node: node.name if node.name == "n2" else None, "test") == "n2"
    )
    assert shown(index, demand) == ["n2"]
    assert index.first(demand, lambda node: node.name, "another view") == "n0"
    pool.claim("a", {"cpu": 1}, adopt={"node": "n1"})
    assert sorted(shown(index, demand)) == ["n1", "n2"]


def test_the_best_node_is_found_across_groups_of_slots():
    pool, index, demand = pool_of(2500, placement="binpack")
    used = [2400, 7, 1030, 2047]
    for cores, number in enumerate(used, 1):
        pool.claim(f"c{number}", {"cpu": cores}, adopt={"node": f"n{number}"})
    for number in reversed(used):
        assert index.first(demand, lambda node: node.slot) == number
        pool.release(f"c{number}")
    assert index.first(demand, lambda node: node.slot) == 0


def test_copies_count_cards_not_amounts():
    pool = Pool()
    pool.node("n", {"cpu": 8, GPU: 3})
    pool.claim("a", {GPU: 0.5})
    copies = pool.engine.scheduler.index.copies
    asked = [{GPU: 0.4}, {GPU: 0.6}, {GPU: 2}, {GPU: 3}, {GPU: 0.1, "cpu": 3}]
    assert [copies(Demand(Resources.parse(each)))[0] for each in asked] == [5, 2, 1, 0, 2]


def test_nearest_puts_the_least_shortfall_first():
    pool, index, _ = pool_of(3)
    for number, cores in enumerate((6, 2, 4)):
        pool.claim(f"c{number}", {"cpu": cores}, adopt={"node": f"n{number}"})
    assert [n.slot for n in index.nearest(Demand(Resources.parse({"cpu": 8})))] == [1, 2, 0]
    assert not list(index.nearest(Demand(Resources.parse({"cpu": 9}))))


@pytest.mark.parametrize("placement", ["fragmentation", "binpack", "spread"])
def test_the_largest_amounts_do_not_overflow(placement):
    pool, most = Pool(placement=placement), 2**52
    huge = {"cpu": most, "memory": most, GPU: 256}
    pool.send(node("full", huge), node("free", huge))
    pool.send(*(claim(f"a{number}", huge, adopt={"node": "full"}) for number in range(20)))
    assert pool.claim("b", {"cpu": most, "memory": 1, GPU: 0.001}).one("bind")["node"] == "free"
    assert pool.claim("c", {"memory": most - 1, GPU: 255}).one("bind")["node"] == "free"


def test_caches_are_bounded_under_ever_new_shapes_selectors_and_resources(monkeypatch):
    monkeypatch.setattr(index_module, "_MOST_RANKINGS", 50)
    engine = Engine("default")
    for number in range(3000):
        resources = {"cpu": 8, **{f"r{number}-{n}": 1 for n in range(number % 5)}}
        events = [
            node("n", resources, labels={"run": str(number), f"key{number}": "x"}),
            claim("c", {"memory": number + 1}, selector={"run": str(number)}),
        ]
        engine.round(0, [*map(event_from, events)])
        engine.round(0, [event_from(release("c"))])
    index = engine.scheduler.index
    assert len(index._rankings) <= 50
    assert len(index._admissions._kept) <= 2048
    assert len(index._admissions._label_counts) == 2
    assert len(index.rows.words) < 20_000
