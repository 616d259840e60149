"""Scheduler plug-ins, found as installed ones are: through their entry points."""

import pytest

from rigs.checkout import ROOT
from tallyard.plugins import Plugin
from tests.support.journals import saved, tallyard
from tests.support.packages import as_installed
from tests.support.rounds import GPU, Pool, claim

calls = []


class First(Plugin):
    def filter(self, attempt, node):
        attempt.state["filtered"] = True
        return True

    def reserve(self, attempt, node):
        self.note("reserve", attempt)
        return True

    def unreserve(self, attempt):
        self.note("unreserve", attempt)

    def note(self, step, attempt):
        calls.append((type(self).__name__, step, attempt.claim.claim, attempt))


class Second(First):
    pass


class Fussy(Plugin):
    def reserve(self, attempt, node):
        return attempt.claim.claim != "refused"

    def unreserve(self, attempt):
        raise RuntimeError("the others must still be told")


class Raising(Plugin):
    def filter(self, attempt, node):
        return 1 / (node.spec.node != "a")


class Unmakeable(Plugin):
    def __init__(self):
        raise RuntimeError("no licence")


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    calls.clear()
    points = {kind.__name__: f"{__name__}:{kind.__name__}" for kind in Plugin.__subclasses__()}
    points |= {"Second": f"{__name__}:Second", "Broken": "no_such_module:Plugin"}
    with as_installed(ROOT / "examples/scheduler_plugin", tmp_path, monkeypatch, points):
        yield


def pool_with(*plugins, nodes="a", restore=False):
    pool = Pool(restore, plugins=plugins, placement="binpack")
    for name in nodes:
        pool.node(name, {"cpu": 8})
    return pool


def steps():
    return [f"{who} {step} {name}" for who, step, name, _ in calls]


def test_the_example_keeps_tenants_apart():
    pool = pool_with("one-tenant", nodes="ab", restore=True)
    assert pool.claim("x", {"cpu": 1}, role="eng/ml").one("bind")["node"] == "a"
    assert pool.claim("y", {"cpu": 1}, role="ads").one("bind")["node"] == "b"
    assert pool.claim("z", {"cpu": 1}, role="eng/web").one("bind")["node"] == "a"
    assert "plug-in" in pool.claim("third", {"cpu": 1}, role="ops").one("pending")["detail"]
    assert pool.release("y").one("bind", claim="third")["node"] == "b"


def test_a_refused_reserve_sends_the_claim_to_the_next_node():
    pool = pool_with("one-socket", nodes="", restore=True)
    pool.node("split", {GPU: 2}, topology={GPU: {"numa": [0, 1]}})
    pool.node("whole", {GPU: 4}, topology={GPU: {"numa": [0, 0, 0, 0]}})
    assert pool.claim("pair", {GPU: 2}).one("bind")["node"] == "whole"
    assert pool.claim("one", {GPU: 1}).one("bind")


@pytest.mark.parametrize(
    "fail",
    [
        lambda pool: pool.ack("x", ok=False),
        lambda pool: pool.tick(30_000),
        lambda pool: pool.release("x"),
        lambda pool: pool.send({"type": "node_down", "node": "a"}),
        lambda pool: pool.ack("x") and pool.ack("x", ok=False, step="bind"),
    ],
    ids=["bad ack", "time-out", "release", "node lost", "failed bind"],
)
def test_every_failure_unreserves_in_reverse_order_with_the_same_attempt(fail):
    pool = pool_with("First", "Second")
    pool.claim("x", {"cpu": 1}, prebind=True).one("prebind")
    fail(pool).one("unreserve")
    assert steps() == [
        "First reserve x", "Second reserve x", "Second unreserve x", "First unreserve x",
    ]  # fmt: skip
    [attempt] = {id(call[3]): call[3] for call in calls}.values()
    assert (attempt.number, attempt.node, attempt.state) == (1, "a", {"filtered": True})


def test_a_refused_member_unreserves_its_whole_gang():
    pool, gang = pool_with("First", "Fussy"), {"name": "g", "size": 2}
    commands = pool.send(*(claim(name, {"cpu": 1}, gang=gang) for name in ("fine", "refused")))
    assert commands.kinds == ["pending", "pending"]
    assert steps()[:4] == [
        "First reserve fine", "First reserve refused",
        "First unreserve refused", "First unreserve fine",
    ]  # fmt: skip


def test_an_exception_counts_as_no():
    assert pool_with("Raising", nodes="ab").claim("x", {"cpu": 1}).one("bind")["node"] == "b"


@pytest.mark.parametrize("name", ["absent", "Broken", "Unmakeable"])
def test_a_plug_in_that_cannot_be_had_is_rejected(name):
    pool = pool_with()
    assert name in pool.send({"type": "pool", "plugins": [name]}).one("reject")["reason"]
    pool.claim("x", {"cpu": 1}).one("bind")


def test_audit_decides_again_with_the_plug_ins(tmp_path):
    pool = pool_with("one-tenant", nodes="ab")
    pool.send(claim("x", {"cpu": 1}, role="eng"), claim("y", {"cpu": 1}, role="ads"))
    assert "Sound: 4 rounds" in tallyard("audit", saved(tmp_path / "j.jsonl", pool.records))
