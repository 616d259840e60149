"""A job ends as a whole, is queued again in its old place, and waits for what comes before it."""

import os
from random import Random

import pytest

from tests.support.jobs import cancel, exits, job, stopped
from tests.support.rounds import GPU, Pool, ack, claim, node, release

PORTS = {"ports": [[100, 102]]}


@pytest.fixture
def pool():
    pool = Pool()
    pool.send(*(node(f"n{n}", {GPU: 2, **PORTS}, address=f"10.0.0.{n}") for n in (1, 2)))
    return pool


def drain(name="n1"):
    return {"type": "node_drain", "node": name, "evict": True}


def test_members_get_a_node_each_and_one_place_to_meet(pool):
    pool.claim("other", {"ports": [[100, 100]]})
    binds = pool.send(*job("a", nodes=2, port_count=1)).of("bind")
    assert [(b["node"], b["rank"]) for b in binds] == [("n1", 0), ("n2", 1)]
    [[port, _]] = binds[0]["resources"]["ports"]
    assert [b["rendezvous"] for b in binds] == [
        {"size": 2, "address": "10.0.0.1", "port": port}
    ] * 2


def test_members_wait_for_a_second_node_and_revoke_on_it(pool):
    taken = pool.claim("lent", {GPU: 2}, tier="lent", priority=1).one("bind")["node"]
    assert pool.send(*job("a", nodes=2)).kinds == ["pending", "pending"]
    assert pool.send(*job("b", nodes=2, priority=2)).claims("revoke") == ["lent"]
    binds = pool.release("lent").of("bind")
    assert [b["node"] for b in binds if b["claim"][0] == "b"].count(taken) == 1


def test_any_free_ports_are_given_once_and_waited_for():
    pool = Pool()
    pool.node("n1", PORTS)
    assert pool.claim("a", {}, port_count=2).one("bind")["resources"] == {"ports": [[100, 101]]}
    assert pool.claim("b", {}, port_count=2).one("pending")["reason"] == "capacity"
    assert pool.claim("c", {}, port_count=1).one("bind")["resources"] == {"ports": [[102, 102]]}
    assert pool.release("a").one("bind", claim="b")["resources"] == {"ports": [[100, 101]]}


def test_free_ports_are_revoked_for_and_held():
    pool = Pool()
    pool.node("n1", {"cpu": 4, **PORTS})
    pool.claim("lent", {"cpu": 1}, port_count=2, tier="lent")
    assert pool.claim("a", {"cpu": 1}, port_count=3, priority=1).claims("revoke") == ["lent"]
    assert pool.claim("b", {"cpu": 1}, port_count=1).kinds == ["pending"]
    assert pool.release("lent").one("bind", claim="a")["resources"]["ports"] == [[100, 102]]


def test_another_roles_reserved_ports_are_not_among_the_free():
    pool = Pool()
    pool.node("n1", PORTS, reservations={"web": {"ports": [[100, 100]]}})
    assert pool.claim("a", {}, port_count=2).one("bind")["resources"] == {"ports": [[101, 102]]}
    assert pool.claim("b", {}, port_count=1).kinds == ["pending"]
    assert pool.claim("c", {}, port_count=1, role="web").claims("bind") == ["c"]


def test_a_bad_exit_ends_the_others_and_gives_the_status(pool):
    pool.send(*job("a", nodes=2))
    assert pool.send(exits("a.1", 3)).one("revoke", claim="a.0")["reason"] == "job_failed"
    pool.send(stopped("a.0")).one("job_end", job="a", state="failed", member="a.1", status=3)
    assert not pool.ledger.claims and not pool.ledger.jobs


def test_a_good_exit_leaves_the_others_and_keeps_its_name_taken(pool):
    pool.send(*job("a", nodes=2))
    assert pool.send(exits("a.1")) == []
    assert "is live" in pool.claim("a.1", {"cpu": 1}).one("reject")["reason"]
    pool.send(exits("a.0")).one("job_end", state="succeeded")


def test_a_revoked_job_waits_in_its_old_place_until_its_restarts_run_out(pool):
    pool.send(*job("a", 2, 2, terms={"max_restarts": 1}, tier="lent"))
    pool.send(*job("later", 2, 2, tier="lent"))
    pool.claim("urgent", {GPU: 1}, priority=1)
    pool.send(exits("a.0", 0, finished=False))
    pool.send(stopped("a.1")).one("requeue", job="a", reason="priority", restarts=1)
    binds = pool.release("urgent").of("bind", attempt=2, restarts=1)
    assert [bind["claim"] for bind in binds] == ["a.0", "a.1"]
    assert pool.send(exits("a.0", attempt=1)) == [], "that attempt is over"
    pool.send(drain())
    pool.send(stopped("a.0", 2), stopped("a.1", 2)).one("job_end", state="revoked", detail="drain")


@pytest.mark.parametrize("before", [[], [exits("a.1")], [exits("a.1", 1)]], ids=str)
def test_a_lost_node_restarts_every_member_whatever_the_other_did(pool, before):
    pool.send(*job("a", nodes=2))
    pool.send(*before)
    said = pool.send({"type": "node_down", "node": "n1"})
    (said if before else pool.send(stopped("a.1"))).one("requeue", reason="node_lost")
    assert sorted(pool.node("n3", {GPU: 2}).claims("bind")) == ["a.0", "a.1"]


def test_a_node_that_cannot_start_a_member_is_avoided_at_the_restart(pool):
    pool.node("n3", {GPU: 2})
    broken = pool.send(*job("a", nodes=2)).one("bind", claim="a.1")["node"]
    pool.ack("a.1", False, "bind").one("revoke", claim="a.0", reason="start_failed")
    nodes = {bind["node"] for bind in pool.send(stopped("a.0")).of("bind", restarts=1)}
    assert nodes == {"n1", "n2", "n3"} - {broken}


def test_a_reboot_counts_as_a_lost_node(pool):
    pool.send(*job("a"))
    assert pool.send(exits("a", None, lost=True)).kinds == ["requeue", "bind"]


@pytest.mark.parametrize(("status", "state"), [(0, "succeeded"), (2, "failed")])
def test_a_run_that_ended_before_it_heard_of_its_revoke_is_not_run_again(pool, status, state):
    pool.send(drain(pool.send(*job("a")).one("bind")["node"]))
    pool.send(exits("a", status)).one("job_end", state=state)


def test_a_time_limit_is_final(pool):
    pool.send(*job("a", max_run_ms=1000))
    assert pool.tick(1000).one("revoke")["reason"] == "time_limit"
    pool.send(exits("a", finished=False)).one("job_end", state="time_limit")


@pytest.mark.parametrize("together", [False, True])
def test_a_claim_sent_again_in_its_grace_period_runs_again(pool, together):
    events = job("a", terms={"max_restarts": 0})
    where = pool.send(*events).one("bind")["node"]
    assert pool.send(*events) == []
    pool.send(drain(where))
    said = pool.send(stopped("a"), *events) if together else pool.send(*events, stopped("a"))
    assert said.kinds == ["requeue", "bind"]
    pool.send(exits("a", attempt=2)).one("job_end", state="succeeded")


def test_a_cancel_holds_devices_until_the_end_and_prevents_a_restart(pool):
    pool.send(*job("a", 2, 2))
    pool.send(*job("b"), *job("c"))
    assert pool.send(cancel("c")).kinds == ["job_end"]
    assert pool.send(cancel("a", submission="another")) == []
    assert [c["reason"] for c in pool.send(cancel("a"))] == ["cancelled"] * 2
    assert pool.send(stopped("a.0")).claims("bind") == ["b"]
    pool.send(drain("n1"), stopped("a.1"), cancel("b"))
    pool.send(stopped("b")).one("job_end", job="b", state="cancelled")


def test_a_plain_release_of_a_running_member_tells_its_node(pool):
    pool.send(*job("a", nodes=2, command=["true"]))
    said = pool.send(release("a.0"))
    assert [(c["claim"], c["reason"]) for c in said] == [("a.0", "released"), ("a.1", "cancelled")]


def test_an_array_keeps_to_its_cap_and_ends_as_its_first_failure(pool):
    said = pool.send(*job("a", indexes=range(4), terms={"max_running": 2}))
    assert (said.claims("bind"), said.claims("pending")) == (["a_0", "a_1"], ["a_2", "a_3"])
    assert said.one("pending", claim="a_2")["reason"] == "job"
    assert pool.send(cancel("a", index=2)).kinds == ["job_end"]
    assert pool.send(exits("a_1", 5)).claims("bind") == ["a_3"]
    ends = pool.send(exits("a_0"), exits("a_3")).of("job_end")
    assert [(end.get("index"), end["state"]) for end in ends][-1] == (None, "cancelled")


def test_an_array_is_not_over_before_all_its_tasks_have_come(pool):
    first, second, third = job("a", indexes=range(3), terms={"submission": "s"})
    pool.send(first, *job("b", terms={"after": ["a"]}))
    assert pool.send(exits("a_0")).kinds == ["job_end"]
    assert pool.send(second, cancel("a")).of("job_end", job="b", state="dependency_failed")
    assert "has ended" in pool.send(third).one("reject")["reason"]


def test_after_waits_for_success_and_passes_a_failure_down_the_chain(pool):
    chain = [job(b, terms={"after": [a]})[0] for a, b in ("ab", "bc", "cd")]
    said = pool.send(*job("a"), *chain)
    assert said.claims("bind") == ["a"] and "'a'" in said.one("pending", claim="b")["detail"]
    assert pool.send(exits("a")).claims("bind") == ["b"]
    states = [end["state"] for end in pool.send(exits("b", 1))]
    assert states == ["failed", "dependency_failed", "dependency_failed"]
    assert pool.send(*job("e", terms={"after": ["a"]})).claims("bind") == ["e"]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (job("a", 4), "largest node that matches has 2"),
        (job("a", nodes=3), "at most 2 such members"),
        (job("a", selector={"rack": "9"}), "no node matches"),
        (job("a", port_count=4), "has 4 ports"),
        (job("a", 2, 2, role="small/ml"), "role 'small' has a limit of 3"),
        (job("a", terms={"after": ["nobody"]}), "neither live"),
        (job("a", terms={"directory": "src"}), "absolute path"),
        (job("a", terms={"env": {"A=": ""}}), "cannot be set"),
        ([job("live")[0] | {"claim": "second"}], "one claim, or the members of one gang"),
        (job("live", indexes=[1]), "another job named 'live'"),
        ([claim("x", {}, gang={"name": "pair", "size": 2, "apart": True})], "another job's"),
    ],
)
def test_a_job_that_cannot_be_is_rejected(pool, events, cause):
    pool.role("small", limit={GPU: 3})
    pool.send(*job("live"), job("pair", nodes=2)[0])
    said = pool.send(*events)
    assert said.kinds == ["reject"] * len(events) and cause in said[0]["reason"]
    assert list(pool.ledger.jobs) == ["live", "pair"]


@pytest.mark.parametrize(
    "event",
    [
        cancel("a"),
        cancel("a", index=0),
        job("a", nodes=2, indexes=range(2))[1],
        job("a", nodes=2, indexes=range(2))[2],
        claim("a_0.1", {}),
        exits("a_0.0"),
    ],
    ids=str,
)
def test_a_sender_cannot_touch_anothers_job(pool, event):
    pool.send(*({"type": "sender", "name": name, "roles": ["*"]} for name in ("ann", "bob")))
    pool.send(*job("a", nodes=2, indexes=range(2), sender="ann")[:2])
    pool.send(exits("a_0.1"))
    said = pool.send(event | {"sender": "bob"})
    assert said.kinds == ["reject"] and "does not belong to sender 'bob'" in said[0]["reason"]
    assert pool.send(cancel("a", sender="ann")).claims("revoke") == ["a_0.0"]


def _random_event(chance, pool, names):
    placed = [c for c in pool.ledger.claims.values() if c.grant]
    some, where = chance.choice(placed or [None]), f"n{chance.randrange(3)}"
    roll = chance.random()
    if roll < 0.3 or some is None:
        names.append(name := f"j{len(names)}")
        terms = {"max_restarts": chance.randrange(3), "max_running": chance.choice([None, 1, 2])}
        terms["after"] = chance.sample(names[-4:-1], chance.random() < 0.3 and len(names) > 1)
        fields = {"tier": chance.choice(["firm", "lent"]), "priority": chance.randrange(3)}
        fields |= {"role": chance.choice("ab"), "prebind": chance.random() < 0.15}
        fields |= {"port_count": chance.randrange(3), "max_run_ms": chance.choice([None, 4000])}
        shape = chance.randint(1, 2), chance.randint(1, 2), chance.choice([[None], range(3)])
        return [node(where, {GPU: 2, **PORTS}), *job(name, *shape, terms, **fields)]
    if roll < 0.8:
        return [_answer(chance, some)]
    task = some.task
    return [
        chance.choice(
            [
                {"type": "node_down", "node": where},
                drain(where),
                cancel(task.job.spec.name, index=chance.choice([None, task.index])),
                release(chance.choice(list(pool.ledger.claims))),
                ack(some.name, False, "bind", some.attempt),
                some.spec,
            ]
        )
    ]


def _answer(chance, member):
    if member.in_prebind:
        return ack(member.name, attempt=member.attempt)
    if member.revoked:
        return stopped(member.name, member.attempt)
    return exits(member.name, chance.choice([0, 0, 0, 1]), member.attempt)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TALLYARD_TEST_JOB_SEEDS", 4))))
def test_in_a_full_pool_every_job_ends_once_and_runs_whole(seed):
    chance, pool, names, said = Random(seed), Pool(starvation_ms=3000, grace_ms=500), [], []
    pool.role("a", guarantee={GPU: 2})
    for step in range(60):
        events = [
            e for _ in range(chance.randint(1, 2)) for e in _random_event(chance, pool, names)
        ]
        said += pool.send(*events, time=step * 200)
        for each in pool.ledger.jobs.values():
            assert len(each.tasks) - len(each.held) <= (each.spec.max_running or 3)
            for task in each.tasks.values():
                grants = [c.grant for c in map(pool.ledger.claims.get, task.live) if c.grant]
                assert len({grant.node for grant in grants}) == len(grants)
                assert not (grants and (task.held or each.awaited))
    for step in range(60, 300):
        placed = [c for c in pool.ledger.claims.values() if c.grant]
        nodes = [node(f"n{n}", {GPU: 2, **PORTS}) for n in range(3)]
        said += pool.send(*nodes, *(_answer(chance, c) for c in placed), time=step * 200)
        if not pool.ledger.claims:
            break
    assert not (pool.ledger.claims or pool.ledger.jobs or pool.ledger.task_of)
    taken = {c["claim"].partition("_")[0].partition(".")[0] for c in said if c["type"] == "bind"}
    ends = [c["job"] for c in said if c["type"] == "job_end" and "index" not in c]
    assert taken <= set(ends) == set(pool.ledger.ended_jobs)
