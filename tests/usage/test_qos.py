import pytest

from tests.support.rounds import Pool
from tests.usage.helpers import GI, HOUR, MINUTE, USAGE, owned, report, settle, supply, usage

FIXED = {"estimator": "fixed", "resources": {"cpu": 6, "memory": 6 * GI}}
EVERY = 15_000


def shared(scavengers="x", throttleable=False, **settings):
    """10 cores and 10 GiB, all held by `owner`; each scavenger has 2 and 2 more."""
    pool = Pool(oversubscription=FIXED, **settings)
    pool.node("n1", {"cpu": 10, "memory": 10 * GI})
    pool.claim("owner", {"cpu": 10, "memory": 10 * GI}, throttleable=throttleable)
    for name in scavengers:
        pool.claim(name, {"cpu": 2, "memory": 2 * GI}, tier="scavenged").one("bind")
    return pool


def memory(gibibytes):
    return {"memory": int(gibibytes * GI)}


def caps(commands):
    return {each["claim"]: each["resources"].get("cpu") for each in commands.of("throttle")}


def live(pool, start, count, **wanted):
    """Reports of claims that obey their caps. Returns the commands."""
    commands = []
    for time in range(start, start + count * EVERY, EVERY):
        cap = {name: pool.ledger.claims[name].cap.amounts.get("cpu", 10**6) for name in wanted}
        commands += report(pool, time, **{k: min(v, cap[k] / 1000) for k, v in wanted.items()})
    return commands


def test_cpu_pressure_throttles_scavengers_by_enough_and_revokes_nothing():
    commands = report(shared("xy", throttleable=True), 0, owner=7, x=2, y=1)
    assert commands.kinds == ["throttle", "throttle"]
    assert 1.7 < sum(caps(commands).values()) <= 2
    assert caps(commands)["x"] == pytest.approx(2 * caps(commands)["y"], abs=0.01)


def test_use_at_the_threshold_is_no_pressure():
    assert report(shared(), 0, owner=7, x=2) == []


def test_use_outside_claims_and_by_unknown_claims_counts():
    assert caps(report(shared(), 0, owner=4, x=2, system=2, stranger=2))["x"] <= 1


def test_throttleable_claims_give_way_last_and_are_never_revoked():
    pool = shared(throttleable=True)
    first = caps(report(pool, 0, owner=9.5, x=0.5))
    assert first["x"] == 0.001 and 8.5 < first["owner"] <= 9
    for time in range(MINUTE, HOUR, MINUTE):
        commands = report(pool, time, owner={"cpu": 0.1, "memory": 10 * GI}, system=9.9)
        assert "owner" not in commands.claims("revoke")
    assert pool.ledger.claims["owner"].cap.amounts == {"cpu": 1}


def test_a_steady_load_gets_one_cap_and_one_lift():
    pool = shared()
    assert len(live(pool, 0, 40, owner=8, x=2)) == 1
    (lift,) = live(pool, 40 * EVERY, 40, owner=2, x=2)
    assert lift["resources"] == {}


@pytest.mark.parametrize("quiet", [1, 7])
def test_an_owner_that_was_capped_and_went_quiet_holds_no_cap_up(quiet):
    pool = shared(throttleable=True)
    assert [c["claim"] for c in live(pool, 0, 4, owner=9.5, x=0.5)] == ["owner", "x"]
    after = live(pool, 4 * EVERY, 60, owner=quiet, x=0.5)
    assert [(c["claim"], c.get("resources")) for c in after] == [("owner", {}), ("x", {})]


def test_a_load_that_comes_and_goes_does_not_flap_the_cap():
    pool = shared()
    turns = [live(pool, n * EVERY, 1, owner=(8, 3)[n % 2], x=2) for n in range(40)]
    # The first lift proves too early, and is not repeated.
    assert [len(turn) for turn in turns] == [1, 1, 1] + [0] * 37
    assert turns[1][0]["resources"] == {}


def test_a_scavenger_throttled_to_nothing_is_revoked_in_the_end():
    pool = shared()
    assert caps(report(pool, 0, owner=9.5, x=0.5)) == {"x": 0.001}
    assert live(pool, EVERY, 40, owner=9.5, x=2) == []
    (revoke,) = live(pool, 41 * EVERY, 1, owner=9.5, x=2)
    assert (revoke["type"], revoke["claim"], revoke["reason"]) == ("revoke", "x", "qos")


def test_a_starved_scavenger_is_spared_if_room_returns_just_in_time():
    pool = shared()
    live(pool, 0, 41, owner=9.5, x=0.5)
    assert [each["resources"] for each in live(pool, 41 * EVERY, 5, owner=1, x=0.5)] == [{}]


def test_memory_pressure_takes_the_smallest_victim_that_is_enough():
    commands = report(shared("xyz"), 0, owner=memory(6), x=memory(2), y=memory(1), z=memory(0.5))
    assert commands.kinds == ["revoke"] and commands.claims("revoke") == ["z"]


def test_low_priority_is_revoked_first():
    pool = shared("x")
    pool.claim("low", {"memory": 2 * GI}, tier="scavenged", priority=-1)
    commands = report(pool, 0, owner=memory(6.5), x=memory(1), low=memory(2))
    assert commands.claims("revoke") == ["low"]


def test_victims_on_their_way_out_count_as_freed():
    pool, used = shared("xy"), {"owner": memory(6), "x": memory(2), "y": memory(2)}
    (victim,) = report(pool, 0, **used).claims("revoke")
    assert report(pool, 1000, **used) == []
    pool.release(victim, time=3000)
    assert pool.send(usage(2000, **used), time=4000) == []


def test_turning_oversubscription_off_lifts_the_caps():
    pool = shared()
    report(pool, 0, owner=8, x=2)
    assert caps(pool.send({"type": "pool", "oversubscription": {}})) == {"x": None}


HIGH = {"owner": {"cpu": 8, "memory": 8 * GI}, "x": {"cpu": 2, "memory": 2 * GI}}


@pytest.mark.parametrize(
    ("event", "now"),
    [
        pytest.param(usage(9 * MINUTE, **HIGH), 10 * MINUTE + 1, id="out of order"),
        pytest.param(usage(11 * MINUTE, **HIGH), 20 * MINUTE, id="stale"),
        pytest.param(usage(11 * MINUTE, system=50, **HIGH), 11 * MINUTE, id="too much CPU"),
        pytest.param(usage(11 * MINUTE, owner=memory(99), x=memory(1)), 11 * MINUTE, id="memory"),
        pytest.param(usage(11 * MINUTE, system=-1, **HIGH), 11 * MINUTE, id="negative"),
    ],
)
def test_a_report_that_cannot_be_believed_corrects_nothing(event, now):
    pool = shared()
    report(pool, 10 * MINUTE, owner=1, x=1)
    assert set(pool.send(event, time=now).kinds) <= {"reject"}
    assert report(pool, now + 1, **HIGH).claims("revoke") == ["x"]


def test_an_absurd_report_withdraws_supply_until_a_sound_one():
    pool = owned()
    now = settle(pool, owner=4)
    report(pool, now + MINUTE, owner=0, system=99)
    assert supply(pool) == 0
    report(pool, now + 2 * MINUTE, owner=4)
    assert supply(pool) > 6


def test_repeating_one_report_does_not_keep_supply_alive():
    pool = owned()
    last = settle(pool, owner=4)
    for now in range(last + MINUTE, last + 20 * MINUTE, MINUTE):
        pool.send(usage(last, owner=4), time=now)
        assert (supply(pool) > 0) == (now < last + 5 * MINUTE)


def test_a_dead_agents_last_high_reading_evicts_no_newcomer():
    pool = shared()
    assert report(pool, 0, owner=memory(9.4), x=memory(0.1)).claims("revoke") == ["x"]
    pool.release("x")
    assert pool.claim("y", memory(1), tier="scavenged", time=HOUR).kinds == ["bind"]
    assert pool.tick(2 * HOUR) == []


@pytest.mark.parametrize("error", [-HOUR, HOUR])
def test_a_node_whose_clock_is_wrong_is_believed_once_it_keeps_step(error):
    pool = owned(USAGE | {"horizon_ms": 2 * MINUTE})
    for now in range(2 * HOUR, 2 * HOUR + 5 * MINUTE, EVERY):
        pool.send(usage(now + error, owner=4), time=now)
    assert supply(pool) > 6
    pool.tick(now + 5 * MINUTE)
    assert supply(pool) == 0


def test_a_silent_node_is_down_and_reports_keep_it_up():
    pool = shared(node_timeout_ms=MINUTE)
    assert report(pool, 50_000, owner=1) == pool.tick(109_999) == []
    assert {each["reason"] for each in pool.tick(110_000).of("revoke")} == {"node_lost"}
    assert not pool.ledger.nodes


def test_a_repeated_node_up_can_leave_a_drain_in_place():
    pool = Pool()
    pool.node("n1", {"cpu": 1})
    pool.send({"type": "node_drain", "node": "n1"})
    pool.claim("a", {"cpu": 1})
    assert pool.node("n1", {"cpu": 1}, keep_drain=True) == []
    assert pool.node("n1", {"cpu": 2}, keep_drain=True) == []
    assert pool.node("n1", {"cpu": 2}).claims("bind") == ["a"]


def test_cpu_use_somewhat_beyond_the_node_throttles_but_revokes_nothing():
    pool = shared()
    owner = {"cpu": 8, "memory": 8 * GI}
    commands = report(pool, MINUTE, owner=owner, x={"cpu": 4, "memory": 2 * GI})
    assert commands.kinds == ["throttle"] and caps(commands)["x"] <= 1
    assert caps(report(pool, 3 * MINUTE, owner=1, x=1)) == {"x": None}


def test_cpu_use_somewhat_beyond_the_node_gives_no_supply():
    pool = owned()
    now = settle(pool, owner=4)
    report(pool, now + MINUTE, owner=4, system=14)
    assert supply(pool) == 0


@pytest.mark.parametrize("setting", [{"fpga": 2}, ["fpga"]], ids=["fixed", "usage"])
def test_a_resource_listed_under_topology_is_never_scavenged(setting):
    estimator = "fixed" if isinstance(setting, dict) else "usage"
    pool = Pool(oversubscription={"estimator": estimator, "resources": setting})
    pool.claim("early", {"fpga": 1}, tier="scavenged").one("pending")
    wired = {"fpga": {"links": [[0, 1], [1, 0]]}}
    bind = pool.node("n1", {"fpga": 2}, topology=wired).one("bind")
    assert "scavenged" not in bind and bind["devices"] == {"fpga": [0]}
    assert pool.subscribe("f", "a", capabilities=["scavenged"]).one("offer")["tier"] == "firm"
