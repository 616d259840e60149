import pytest

from tallyard.history.explanation import explain
from tallyard.history.journal import Journal
from tallyard.history.steps import Subject, claim_history
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.restore import restore
from tallyard.ledger.snapshot import dump
from tests.support.journals import (
    MINUTE,
    random_rounds,
    rounds,
    rows,
    saved,
    tallyard,
    tallyard_json,
)
from tests.support.rounds import GPU, claim, grouped_links, node, release


@pytest.fixture
def why(tmp_path):
    """Explains claim `x` after these rounds, each an event or a list, a minute apart."""

    def ask(*steps, run=tallyard_json):
        lists = (step if isinstance(step, list) else [step] for step in steps)
        records = rounds(*((n * MINUTE, *events) for n, events in enumerate(lists)))
        return run("explain", "x", "--journal", saved(tmp_path / "j", records))

    return ask


def role(name, **fields):
    return {"type": "role", "role": name, **fields}


def health(device, healthy):
    fields = {"node": "n1", "resource": GPU, "device": device, "healthy": healthy}
    return {"type": "device_health", **fields}


def test_each_node_is_counted_at_the_first_test_that_it_fails(why):
    here = {"labels": {"zone": "a"}}
    cluster = [
        node("drained", {GPU: 4}, **here),
        {"type": "node_drain", "node": "drained"},
        node("far1", {GPU: 4}),
        node("far2", {GPU: 4}),
        node("tainted", {GPU: 4}, taints=[{"key": "mine", "effect": "NoSchedule"}], **here),
        node("small", {GPU: 1}, **here),
        node("busy", {GPU: 4}, **here),
    ]
    others = [claim(name, {GPU: n}, adopt={"node": "busy"}) for name, n in (("p", 1), ("q", 2))]
    wanted = claim("x", {GPU: 3}, selector={"zone": "a"})
    printed = rows(why(cluster, others, wanted, {"type": "tick"}, run=tallyard))
    assert printed[1].startswith("It has waited 1m (capacity)")
    assert printed[5:10] == [
        "1 drained drained",
        "2 labels do not match its selector or affinity far1, far2",
        "1 the taint mine is not tolerated tainted",
        f"1 too little {GPU}, even when empty small",
        f"1 too little {GPU} is free busy",
    ]
    assert "- The release of q would make room on busy." in printed


ONE = node("n1", {GPU: 4}, labels={"zone": "a"}, topology=grouped_links([0, 1], [2, 3]))
ON_EACH_PAIR = [
    claim(f"on{n}", {GPU: 1}, adopt={"node": "n1", "devices": {GPU: [n]}}) for n in (0, 2)
]


@pytest.mark.parametrize(
    ("before", "asked", "reason", "remedy", "events", "fields"),
    [
        (
            [role("ml", limit={GPU: 1})], {"role": "ml"},
            "limit", f"Raise the limit of role ml to 2 {GPU}.",
            [role("ml", limit={GPU: 2})], {},
        ),
        (
            [role("ml", guarantee={GPU: 3})], {},
            "guarantee", f"Lower other roles' guarantees by 1 {GPU}",
            [role("ml", guarantee={GPU: 2})], {},
        ),
        (
            [role("ml", guarantee={GPU: 3})], {},
            "guarantee", "Ask with `tier: lent`: it would be bound on n1",
            [], {"tier": "lent"},
        ),
        (
            [], {"selector": {"zone": "b"}},
            "constraints", "Label a node zone=b, or change the selector: nodes have a.",
            [ONE | {"labels": {"zone": "b"}}], {},
        ),
        (
            [], {"gang": {"name": "g", "size": 2}},
            "gang", "Members of gang g still to be sent: 1.",
            [claim("y", {GPU: 2}, gang={"name": "g", "size": 2})], {},
        ),
        (
            [health(n, False) for n in range(3)], {},
            "capacity", f"A `device_health` that a failed {GPU} is mended, for n1.",
            [health(0, True)], {},
        ),
        (
            ON_EACH_PAIR, {"links": "best"},
            "capacity", "Ask with `links: prefer`",
            [], {"links": "prefer"},
        ),
        (
            [claim("low", {GPU: 4}, tier="lent")], {"priority": 1},
            "revoking", "The release of low, revoked on n1; the deadline is +2m 30s.",
            [release("low")], {},
        ),
        (
            [claim("peer", {GPU: 4}, tier="lent", priority=3)], {},
            "capacity", "With a priority above 3, it could revoke peer on n1.",
            [], {"priority": 4},
        ),
    ],
)  # fmt: skip
def test_a_remedy_works(why, before, asked, reason, remedy, events, fields):
    start = [ONE, before, claim("x", {GPU: 2}, **asked)]
    found = why(*start)
    assert found["reason"] == reason
    assert any(each.startswith(remedy) for each in found["remedies"]), found["remedies"]
    after = why(*start, events) if events else why(ONE, before, start[-1] | fields)
    assert after["state"] == "bound" or after["reason"] == "revoking" != reason


def test_a_placed_claim_is_explained_as_the_engine_saw_it_then(why):
    cluster = [{"type": "pool", "placement": "binpack"}, ONE, ONE | {"node": "n2"}]
    later = {"type": "node_down", "node": "n2"}
    found = why([*cluster, role("ml", guarantee={GPU: 2})], claim("x", {GPU: 2}, role="ml"), later)
    assert (found["state"], found["reason"], found["nodes"]) == ("bound", "guarantee", 2)
    assert found["summary"] == "It was bound on n1 at +1m."
    assert "2 nodes could take it" in found["because"][1] and "fullest" in found["because"][1]
    assert found["because"][2].endswith("are as well linked as any on an empty node.")


def test_a_revoked_claim_is_explained_after_it_has_ended(why):
    found = why(
        [ONE, role("ml", guarantee={GPU: 4})],
        claim("x", {GPU: 4}, tier="lent"),
        claim("owner", {GPU: 1}, role="ml"),
        {"type": "tick"},
        release("x"),
    )
    assert (found["state"], found["reason"]) == ("ended", "guarantee")
    assert found["summary"] == "It was revoked on n1 at +2m (guarantee). It was released at +4m."
    assert "owner, firm and inside a guarantee" in found["because"][0]
    assert f"Role ml then used 0 of 4 {GPU} that it is guaranteed." in found["because"]


def test_rejected_and_withdrawn_claims(why):
    rejected = why(ONE, claim("x", {GPU: 1.5}))
    assert rejected["state"] == "rejected" and "resources" in rejected["summary"]
    withdrawn = why(ONE, claim("x", {GPU: 8}), release("x"))
    assert (withdrawn["state"], withdrawn["reason"]) == ("ended", "withdrawn")


@pytest.mark.parametrize("seed", range(4))
def test_every_claim_of_a_rich_history_is_explained_and_nothing_changes(tmp_path, seed):
    records, ledger = random_rounds(seed, 120), Ledger("default")
    for record in records:
        ledger.replay(record)
    before = dump(ledger)
    for name, waiting in list(ledger.waiting.items()):
        found = explain(ledger, name)
        if waiting.spec.adopt is None:
            assert sum(test.nodes for test in found.tests) == len(ledger.nodes)
        if waiting.spec.gang is None and waiting.retry_at is None and waiting.hold is None:
            assert "fits" not in [test.test for test in found.tests], name
        assert found.remedies, found
    assert dump(ledger) == before
    journal = Journal(files=(saved(tmp_path / "j", records),))
    named = {getattr(command, "claim", None) for r in records for command in r.commands} - {None}
    for name in sorted(named)[:: len(named) // 5]:
        found = explain(ledger, name, claim_history(records, Subject(name)).steps, journal.before)
        assert found.summary.startswith("It ")


TAINTED = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
LIMITED = {"type": "role", "role": "*", "limit": {GPU: 2}}


@pytest.mark.parametrize(
    ("setting", "asked", "remedies"),
    [
        ([node("a", {GPU: 4}, **TAINTED)], {GPU: 8}, ["Add a node that is large enough."]),
        (
            [node("a", {GPU: 4}, **TAINTED), node("b", {GPU: 2, "cpu": 1})],
            {GPU: 8, "cpu": 2},
            [
                f"Add a matching node with enough {GPU} and cpu, "
                f"or ask for at most 2 {GPU} and at most 1 cpu."
            ],
        ),
        (
            [node("a", {GPU: 4}, **TAINTED), node("b", {GPU: 8}, **TAINTED)],
            {GPU: 8},
            ["A toleration of team, for b."],
        ),
        (
            [node("a", {GPU: 8}, **TAINTED), {"type": "node_drain", "node": "a"}, LIMITED],
            {GPU: 8},
            [
                "End the drain or window, and a toleration of team, for a.",
                f"And then: Raise the limit of role * to 8 {GPU}.",
            ],
        ),
    ],
)
def test_only_advice_that_would_let_it_run_is_given(setting, asked, remedies):
    ledger = restore((), rounds((0, *setting, claim("c", asked))))["default"]
    assert explain(ledger, "c").remedies == remedies


@pytest.mark.parametrize("others", [[], [role("ml", guarantee={GPU: 1})]])
@pytest.mark.parametrize("end", [[], [release("x")]], ids=["bound", "ended"])
def test_a_claim_that_revoked_names_its_victims_until_it_waits_again(why, others, end):
    """With a guarantee in the pool, a borrower's hold is dropped just before its bind."""
    wanted = claim("x", {GPU: 4}, tier="lent", priority=1)
    life = [[ONE, *others], claim("low", {GPU: 4}, tier="lent"), wanted, release("low")]
    assert why(*life, *end)["because"][:2] == [
        "To make room for it, the pool revoked low on n1 (priority).",
        "It took the room that revoked claims freed on n1.",
    ]
    assert why(*life, release("x"), wanted, *end)["because"][:2] == [
        "Its turn came in the fair order; no guarantee or reservation covers it.",
        "It was the only node that could take it.",
    ]
