import json
import random
from typing import get_args

import pytest
from msgspec.structs import replace

from tallyard.audit.auditor import Auditor
from tallyard.audit.files import audit_records
from tallyard.formats.events import event_from
from tallyard.ledger import senders, snapshot, state
from tallyard.model.events import InputEvent, topic_of
from tests.support.journals import resealed
from tests.support.rounds import Pool, node, release
from tests.support.trespass import trespasses
from tests.support.workload import ROLES, Workload

ONE = {"cpu": 1}


def sender(name, *roles, **fields):
    return {"type": "sender", "name": name, "roles": roles, **fields}


def by(name, event):
    return event | {"sender": name}


@pytest.fixture
def pool():
    pool = Pool()
    pool.send(node("n1", {"cpu": 4}), sender("alice", "eng"), sender("bob", "eng", "ads"))
    pool.send(sender("lead", "eng", admin=True))
    return pool


def test_a_role_covers_its_children_and_no_lookalike(pool):
    assert pool.claim("a", ONE, role="eng/ml", sender="alice").one("bind")["sender"] == "alice"
    for role in ("engine", "Eng", "*", "ads"):
        assert (
            pool.claim("b", ONE, role=role, sender="alice").one("reject")["reason"][:5] == "role:"
        )


def test_the_user_is_the_sender_in_an_accept_too(pool):
    pool.claim("a", ONE, role="eng", sender="alice", user="root")
    offer = pool.subscribe("f", "eng", sender="alice").one("offer")["offer"]
    inner = {"claim": "b", "resources": ONE, "sender": "bob", "user": "root"}
    accept = {"type": "accept", "framework": "f", "offers": [offer], "claims": [inner]}
    assert pool.send(by("alice", accept)).one("bind")["sender"] == "alice"
    specs = [one.spec for one in pool.ledger.claims.values()]
    assert [(spec.sender, spec.user) for spec in specs] == [("alice", "alice")] * 2


def test_an_admin_acts_on_claims_in_its_roles_only_and_alone_may_extend(pool):
    pool.claim("a", ONE, role="eng", sender="alice")
    pool.claim("b", ONE, role="ads", sender="bob")
    pool.claim("t", ONE, role="eng")
    pool.subscribe("f", "eng", sender="alice")
    extend = {"type": "extend", "claim": "a", "max_run_ms": 5}
    assert "only an admin" in pool.send(by("alice", extend)).one("reject")["reason"]
    assert not pool.send(by("lead", extend)).of("reject")
    for event in (release("b"), extend | {"claim": "b"}, {"type": "unsubscribe", "framework": "f"}):
        assert pool.send(by("lead", event)).kinds == ["reject"]
    pool.send(by("lead", release("a")), by("lead", release("t")))
    assert list(pool.ledger.claims) == ["b"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"adopt": {"node": "n1"}}, "adopt:"),
        (
            {"device_claims": [{"name": "alice/w", "allocation": {"name": "alice/w"}}]},
            "adopt:",
        ),
        ({"device_claims": [{"name": "bob/w"}]}, "must begin with 'alice/'"),
        ({"groups": ["alice/g", "bob/g"]}, "must begin with 'alice/'"),
        *(({rule: [{"group": "g"}]}, "must begin with") for rule in ("near", "apart", "spread")),
        (
            {
                "device_claims": [
                    {
                        "name": "alice/w",
                        "requests": [{"name": "r", "device_class": "c", "admin_access": True}],
                    }
                ]
            },
            "admin_access",
        ),
    ],
)
def test_a_sender_cannot_reach_what_others_hold(pool, fields, said):
    assert (
        said in pool.claim("a", ONE, role="eng", sender="alice", **fields).one("reject")["reason"]
    )


def test_ids_are_each_senders_own_and_a_flood_pushes_out_no_others(pool, monkeypatch):
    monkeypatch.setattr(state, "IDS_KEPT", 3)
    for name in (None, "alice", "bob"):
        assert pool.claim(f"of-{name}", ONE, role="eng", sender=name, id="1").kinds == ["bind"]
    pool.release("of-None", "of-alice", "of-bob")
    pool.send(*(by("bob", release("x")) | {"id": f"flood-{n}"} for n in range(3)))
    for name, answers in ((None, []), ("alice", []), ("bob", ["bind"])):
        assert pool.claim(f"of-{name}", ONE, role="eng", sender=name, id="1").kinds == answers


def test_waiting_claims_and_frameworks_are_capped(pool, monkeypatch):
    pool.send(sender("alice", "eng", max_waiting=2))
    big = {"cpu": 3}
    answers = [pool.claim(name, big, role="eng", sender="alice") for name in "abcdb"]
    assert [one.kinds for one in answers] == [["bind"], ["pending"], ["pending"], ["reject"], []]
    assert "2 claims waiting, and its `max_waiting` is 2" in answers[3][0]["reason"]
    assert pool.claim("e", big, role="eng", sender="bob").kinds == ["pending"]
    pool.release("a")
    assert pool.claim("d", big, role="eng", sender="alice").kinds == ["pending"]
    monkeypatch.setattr(senders, "MOST_FRAMEWORKS", 1)
    rejects = [pool.subscribe(name, sender="alice").of("reject") for name in "ffg"]
    assert [*map(len, rejects)] == [0, 0, 1]


def test_a_sender_that_is_gone_can_do_nothing_and_its_claims_stay(pool):
    pool.claim("a", ONE, role="eng", sender="alice")
    pool.send(sender("alice", gone=True))
    assert "is not declared" in pool.send(by("alice", release("a"))).one("reject")["reason"]
    assert list(pool.ledger.claims) == ["a"]


def test_a_bad_accept_declines_its_senders_own_offers_only(pool):
    offer = pool.subscribe("f", "eng", sender="alice").one("offer")["offer"]
    unreadable = {"type": "accept", "framework": "f", "offers": [offer], "claims": 5}
    for name in ("bob", "nobody", 7):
        assert pool.send(by(name, unreadable)).kinds == ["reject"] and offer in pool.ledger.offers
    assert pool.send(by("alice", unreadable)).kinds == ["reject"] and not pool.ledger.offers


def test_the_audit_finds_a_trespass_that_was_let_through(pool):
    pool.claim("a", ONE, role="eng", sender="alice")
    pool.send(by("alice", release("a")))
    forged = replace(pool.records[-1], events=(event_from(by("bob", release("a"))),))
    verdict = audit_records(resealed([*pool.records[:-1], forged]), Auditor(decide=False))
    assert verdict.fault.check == "invariants" and "does not belong to" in verdict.fault.reason


def test_the_trespasses_have_every_type_of_event():
    events = trespasses("claim", "gang", "framework", "offer", "role", job="job")
    assert {type(event_from(event)) for event in events} >= set(get_args(InputEvent))


def facts(ledger):
    return json.loads(snapshot.dump(ledger)) | {"round_seq": 0, "command_seq": 0, "hash": ""}


@pytest.mark.parametrize("seed", range(6))
def test_nothing_aimed_at_anothers_changes_anything(seed):
    """Alice sends what she may of a random history. Mallory has her roles too, and trespasses."""
    pool, choose = Pool(restore=seed == 0), random.Random(seed).choice
    workload = Workload(seed, pool.ledger)
    workload.roles = ROLES
    workload.moves += [workload.gang, workload.framework, workload.answer]
    roles = {role.partition("/")[0] for role in ROLES}
    pool.send(
        *workload.first_round(), sender("alice", "*", "hers", *roles), sender("mallory", *roles)
    )
    tried = 0
    for number in range(60):
        events = workload.next_round()
        is_hers = [topic_of(event_from(one)) == "claims" and "adopt" not in one for one in events]
        pool.send(
            *(by("alice", e) if hers else e for e, hers in zip(events, is_hers, strict=True)),
            time=workload.time,
        )
        if number % 3:
            continue
        pool.tick(workload.time)
        ledger, before = pool.ledger, facts(pool.ledger)
        names = (ledger.claims, ledger.gangs, ledger.frameworks, ledger.offers)
        aims = [choose(sorted(some)) if some else None for some in names]
        attempts = [by("mallory", one) for one in trespasses(*aims, "hers", own_role="eng")]
        answers = pool.send(*attempts, time=workload.time)
        assert answers.kinds == ["reject"] * len(attempts)
        assert facts(ledger) == before
        tried += all(aims[:3])
    assert tried


def test_the_agent_is_told_when_a_command_is_released_behind_its_back(pool):
    for name, owner, releaser, kinds in (
        ("a", "alice", {"sender": "alice", "attempt": 1}, ["revoke"]),
        ("b", None, {"sender": "lead"}, ["revoke"]),
        ("c", "alice", {}, ["revoke"]),
        ("d", "alice", {"attempt": 1}, []),
        ("e", None, {}, []),
    ):
        pool.claim(name, ONE, role="eng", sender=owner, command=["sleep", "9"])
        answers = pool.send(release(name) | releaser)
        assert answers.kinds == kinds and answers == answers.of("revoke", reason="released")
        assert not pool.ledger.claims


def test_a_senders_node_down_spoils_no_adoption_in_its_round(pool):
    adopted = {"type": "claim", "claim": "a", "resources": ONE, "adopt": {"node": "n1"}}
    answers = pool.send(adopted, by("bob", {"type": "node_down", "node": "n1"}))
    assert answers.one("reject")["event"] == 1 and "a" in pool.ledger.claims
