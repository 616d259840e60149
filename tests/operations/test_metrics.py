"""The series of a pool, against sums over its claims; and a worker's routes."""

import re
import urllib.error
import urllib.request
from collections import Counter

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rigs.checkout import ROOT
from rigs.waiting import wait_for
from tallyard.agents import metrics_census, metrics_pools
from tallyard.agents.metrics_census import OTHER_ROLES
from tallyard.agents.metrics_pools import PoolSeries
from tallyard.client import BlockingClient
from tallyard.kafka.topics import partition_of
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tests.support.rounds import GPU, Pool, claim, node
from tests.support.workload import Workload


async def series_of(ledgers, records=()):
    """Gives a function from a metric and label names to the values by those labels."""
    collector = PoolSeries(lambda: ledgers)
    collector.count(ledgers[0], [command for one in records for command in one.commands])
    await collector.refresh()
    samples = [sample for family in collector.collect() for sample in family.samples]

    def by(name, *labels):
        sums = Counter()
        for sample in samples:
            if sample.name == f"tallyard_{name}" and sample.value:
                sums[tuple(sample.labels.get(label) for label in labels)] += sample.value
        return dict(sums)

    return by


async def test_use_equals_the_sum_over_claims_in_random_histories():
    tiers, held = set(), 0
    for seed in range(30):
        pool = Pool(restore=False)
        ledger, workload = pool.ledger, Workload(seed, pool.ledger)
        pool.send(*workload.first_round())
        for number in range(60):
            pool.send(*workload.next_round(), time=workload.time)
            if number % 10 and not ledger.holding:
                continue
            allocated, scavenged = Counter(), Counter()
            for grant in filter(None, (one.grant for one in ledger.claims.values())):
                tiers.add(grant.tier)
                for name, amount in charged(ledger, grant).items:
                    tier = "firm" if grant.tier == "firm" else "lent"
                    allocated[grant.role, tier, name] += amount / 1000
                for name, amount in grant.scavenged.items:
                    scavenged[grant.role, name] += amount / 1000
            by = await series_of([ledger])
            for sums in (allocated, scavenged):
                for key in [
                    key for key in sums if key[-1] not in ledger.totals | ledger.inventory.totals
                ]:
                    del sums[key]
            assert by("allocated", "role", "tier", "resource") == pytest.approx(allocated)
            assert by("scavenged_allocated", "role", "resource") == pytest.approx(scavenged)
            waiting = Counter((one.spec.role,) for one in ledger.waiting.values())
            assert by("waiting_claims", "role") == waiting
            held += len(ledger.holding)
    assert held and tiers == {"firm", "lent", "scavenged"}


async def test_a_small_pool_in_full():
    links = [[0, 2, 1, 1], [2, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]]
    pool = Pool(oversubscription={"estimator": "fixed", "resources": {"cpu": 3}})
    pool.send(node("a", {"cpu": 8, GPU: 4}, topology={GPU: {"links": links}}))
    pool.send(claim("best", {"cpu": 4, GPU: 2}, role="eng/ml"))
    pool.send(claim("weaker", {"cpu": 4, GPU: 2}, role="eng", tier="lent"))
    pool.send(claim("idle", {"cpu": 2}, tier="scavenged"), claim("big", {"cpu": 99}))
    pool.send(
        *(node(name, {"cpu": 8, GPU: 4}) for name in ("drained", "sick", "empty")),
        {"type": "node_drain", "node": "drained"},
        {"type": "device_health", "node": "sick", "resource": GPU, "device": 0, "healthy": False},
        {"type": "role", "role": "eng", "guarantee": {GPU: 1}},
        {"type": "role", "role": "eng/ml", "guarantee": {GPU: 3}},
    )
    pool.send({"type": "node_drain", "node": "a", "evict": True}, {"type": "claim"})
    by = await series_of([pool.ledger], pool.records)
    assert by("capacity", "resource") == {("cpu",): 32, (GPU,): 16}
    assert by("usable", "resource") == {("cpu",): 16, (GPU,): 7}
    assert by("guaranteed", "resource") == {(GPU,): 3}
    assert by("allocated", "tier", "resource")["lent", "cpu"] == 4
    assert by("scavenged_supply", "resource") == {("cpu",): 12}
    assert by("scavenged_allocated", "resource") == {("cpu",): 2}
    assert by("nodes", "state") == {("ready",): 2, ("drained",): 2}
    assert by("claims", "state") == {("waiting",): 1, ("revoked",): 3}
    assert by("devices_stranded", "cause") == {("drained",): 4, ("unhealthy",): 1}
    assert by("devices_unhealthy") == by("empty_nodes") == {(): 1}
    assert by("device_sets_total", "quality") == {("best",): 1, ("weaker",): 1}
    assert by("revocations_overdue") == {(): 3}
    assert by("commands_total", "type", "reason") == {
        ("bind", None): 3,
        ("pending", "capacity"): 1,
        ("revoke", "drain"): 3,
        ("reject", None): 1,
    }


async def test_series_are_bounded_and_still_add_up():
    pool = Pool(restore=False)
    pool.send(node("a", {"cpu": 200} | {f"thing-{n}": 999 for n in range(40)}))
    pool.send(*(claim(f"c{n}", {"cpu": 1}, role=f"r{n}") for n in range(300)))
    pool.send({"type": "role", "role": "r299", "weight": 2})
    by = await series_of([*(Ledger(f"p{n}") for n in range(300)), pool.ledger])
    roles = by("allocated", "role") | by("waiting_claims", "role")
    assert len(roles) == metrics_census.MOST_ROLES + 1
    assert {(OTHER_ROLES,), ("r299",)} <= roles.keys()
    assert (by("allocated"), by("waiting_claims"), by("pools")) == ({(): 200}, {(): 100}, {(): 301})
    assert len(by("capacity", "resource")) == metrics_census.MOST_RESOURCES
    assert by("unlisted", "kind") == {("role",): 250, ("resource",): 29}
    collector = PoolSeries(lambda: [Ledger(f"p{n}") for n in range(300)])
    listed = {s.labels.get("pool") for family in collector.collect() for s in family.samples}
    assert len(listed - {None}) == metrics_pools.MOST_POOLS


TOKEN = "0123456789abcdef"
POOLS = {partition_of(name, 2): name for name in (f'<{n}>"\\\n' for n in range(9))}


def status(worker, path, **headers):
    request = urllib.request.Request(f"http://127.0.0.1:{worker.port}{path}", headers=headers)
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def pools_of(worker):
    families = text_string_to_metric_families(worker.get("/metrics"))
    return {sample.labels.get("pool") for one in families for sample in one.samples} - {None}


def test_a_pools_series_leave_with_it_and_the_routes_are_guarded(kafka, start_worker, tmp_path):
    first = start_worker()
    with BlockingClient(kafka) as client:
        client.send(*(node("n", {"cpu": 1}) | {"pool": name} for name in POOLS.values()))
    wait_for(lambda: pools_of(first) == set(POOLS.values()))
    served = set(re.findall(r"^# TYPE (tallyard_\w+)", first.get("/metrics"), re.MULTILINE))
    page = (ROOT / "docs/metrics.md").read_text()
    assert served == set(re.findall(r"^\| `(tallyard_\w+)`", page, re.MULTILINE))

    (tmp_path / "token").write_text(TOKEN + "\n")
    second = start_worker(f"--web-token-file={tmp_path / 'token'}")
    wait_for(lambda: len(pools_of(first)) == 1)
    login = {"Authorization": f"Bearer {TOKEN}"}
    assert [status(second, path) for path in ("/health", "/metrics")] == [200, 401]
    assert status(second, "/metrics", **login) == 200
    assert status(first, "/metrics", Host="rebound.example") == 403
    for of_faust in ("/", "/router/", "/table/", "/graph/"):
        assert status(first, of_faust) == 404
    sockets = psutil.Process(first.process.pid).net_connections()
    assert [tuple(s.laddr) for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", first.port)]
