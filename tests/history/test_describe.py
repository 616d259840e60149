import pytest

from tallyard.errors import TallyardError
from tallyard.history.moment import NOW, Moment, parse_moment
from tests.support.device_pool import DRIVER, device, request, wish
from tests.support.journals import (
    HOUR,
    MINUTE,
    changed,
    rounds,
    rows,
    saved,
    tallyard,
    tallyard_json,
)
from tests.support.rounds import GPU, PPU, ack, claim, grouped_links, node, release

MIDNIGHT = 1_772_323_200_000  # 2026-03-01


def night():
    fixed = {"estimator": "fixed", "resources": "cpus:2;mem:500"}
    failed = {"node": "n1", "resource": PPU, "device": 7, "healthy": False}
    used = {"node": "n1", "claims": {"day": {"cpu": 1.5}}, "system": {"cpu": 0.5}}
    timed = [
        (0, {"type": "pool", "oversubscription": fixed}),
        (0, node("n1", {"cpu": 8, "memory": "4Gi", PPU: 8})),
        (HOUR, claim("night", {PPU: 4}, role="ml", adopt={"node": "n1"})),
        (3 * HOUR, release("night")),
        (3 * HOUR, claim("day", {"cpu": 6, PPU: 4}, adopt={"node": "n1"})),
        (4 * HOUR, claim("crumbs", {"cpu": 1}, tier="scavenged"), claim("huge", {PPU: 8})),
        (5 * HOUR, {"type": "usage", **used}, {"type": "device_health", **failed}),
    ]
    return rounds(*((MIDNIGHT + time, *events) for time, *events in timed))


@pytest.fixture
def journal(tmp_path):
    return "--journal", saved(tmp_path / "j", night())


@pytest.mark.parametrize(
    ("at", "holders"),
    [
        ("02:10", ["night"]),
        ("2026-03-01T10:10+08:00", ["night"]),
        ("2h 50m ago", ["night"]),
        ("00:59:59", []),
        ("01:00", ["night"]),
        ("03:00", ["day"]),
        ("4", []),
        ("now", ["day"]),
    ],
)
def test_who_held_a_device_at_a_moment(journal, at, holders):
    [bank] = tallyard_json("describe", "node", "n1", *journal, "--at", at)["banks"]
    assert [holder["claim"] for holder in bank["devices"][3]["holders"]] == holders


def test_a_node_shows_scavenged_supply_apart_from_what_is_physical(journal):
    printed = rows(tallyard("describe", "node", "n1", *journal))
    assert printed[0] == "Node n1 pool default, round 7, 2026-03-01 05:00:00Z"
    assert printed[4:8] == [
        "resource physical bound free used scavenged supply scavenged bound",
        f"{PPU} 8 4 (50%) 3 - - -",
        "cpu 8 6 (75%) 2 2 (25%) 2 1",
        "memory 4Gi 0 (0%) 4Gi - 500Mi -",
    ]
    assert "scavenged supply fixed by the pool's setting" in printed[9]
    assert {"0-3 day", "4-6 free", "7 FAILED"} <= set(printed)


def test_predicted_supply_says_where_it_comes_from(tmp_path):
    report = {"type": "usage", "node": "n1", "claims": {"idle": {"cpu": 1}}}
    records = rounds(
        (0, {"type": "pool", "oversubscription": {"estimator": "usage"}}, node("n1", {"cpu": 8})),
        (0, claim("idle", {"cpu": 8}, throttleable=True)),
        *((n * 4 * MINUTE, report) for n in range(35)),
    )
    found = tallyard_json("describe", "node", "n1", "--journal", saved(tmp_path / "j", records))
    [cpu] = found["resources"]
    assert (cpu["physical"], cpu["bound"], cpu["used"], cpu["free"]) == (8, 8, 1, 0)
    assert 3.5 <= cpu["scavenged_supply"] <= 7
    assert found["supply_source"].startswith("predicted from what throttleable claims hold")


def test_structured_devices_are_described_explained_and_counted(tmp_path):
    piece = {"name": "s", "driver": DRIVER, "device_pool": "p", "node": "n1"}
    piece["devices"] = [device("d0"), device("d1")]
    records = rounds(
        (0, {"type": "device_class", "name": "ppu"}, node("n1", {"cpu": 8})),
        (0, {"type": "device_slice", **piece}),
        (0, claim("one", {"cpu": 1}, device_claims=[wish("w1", request())])),
        (0, claim("two", {"cpu": 1}, device_claims=[wish("w2", request(count=2))])),
        (HOUR, {"type": "tick"}),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    printed = rows(tallyard("describe", "node", "n1", *journal))
    assert {f"{DRIVER} p d0 w1", f"{DRIVER} p d1 -"} <= set(printed)
    found = tallyard_json("explain", "two", *journal)
    assert [test["test"] for test in found["tests"]] == ["structured"]
    assert found["remedies"][0] == "The release of one would make room on n1."
    assert tallyard_json("report", *journal)["total"]["hours_by_device"] == {DRIVER: 1}
    assert tallyard_json("replay", *journal)["replayed"]["device_use"] == 0.5


def test_a_pool_shows_what_fits_and_what_is_stranded(journal):
    printed = rows(tallyard("describe", "pool", *journal))
    assert {"claims 1 waiting, 2 bound", "n1 ####...x"} <= set(printed)
    assert "huge waiting 1h * ppu 8" in printed
    [devices] = tallyard_json("describe", "pool", *journal)["survey"]["devices"]
    assert {fit["size"]: fit["claims"] for fit in devices["fits"]} == {1: 3, 2: 1, 4: 0, 8: 0}
    assert devices["stranded"]["unhealthy"] == 1


def test_ages_are_counted_to_the_time_asked_about(journal):
    printed = rows(tallyard("describe", "claim", "night", *journal, "--at", "02:10"))
    assert printed[0].endswith("round 3, 2026-03-01 01:00:00Z; no round in the 1h 10m since")
    assert {"state bound for 1h 10m", "node n1 (adopted)", "role ml"} <= set(printed)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["node", "n11"], "no node .n11. is up; did you mean .n1.?"),
        (["claim", "night"], "if it has ended, see `tallyard history`"),
        (["pool", "other"], "no round of pool .other."),
        (["pool", "--at", "99"], "has 7 rounds, not 99"),
        (["pool", "--at", "2026-02-01"], "no round by then"),
        (["pool", "--at", "teatime"], "is not a time or a round"),
    ],
)
def test_mistakes_are_named(journal, arguments, words):
    with pytest.raises(TallyardError, match=words):
        tallyard("describe", *arguments, *journal)


def test_a_pool_must_be_chosen_only_where_there_is_doubt(tmp_path):
    east = rounds((0, node("both", {"cpu": 1}), node("only", {"cpu": 2})), pool="east")
    west = rounds((0, node("both", {"cpu": 3})), pool="west")
    journal = "--journal", saved(tmp_path / "j", east + west)
    assert tallyard_json("describe", "node", "only", *journal)["pool"] == "east"
    with pytest.raises(TallyardError, match=r"choose a pool with --pool: .east., .west."):
        tallyard("describe", "node", "both", *journal)
    chosen = tallyard_json("describe", "node", "both", *journal, "--pool", "west")
    assert chosen["resources"][0]["physical"] == 3


def test_an_unsound_journal_is_refused_with_its_round(tmp_path):
    records = night()
    for broken in (records[:3] + records[4:], changed(records, 5, events=())):
        with pytest.raises(TallyardError, match=r"round [45] "):
            tallyard("describe", "pool", "--journal", saved(tmp_path / "j", broken))


def test_history_lists_every_step_of_every_life(tmp_path):
    records = rounds(
        (0, node("n1", {GPU: 2}, topology=grouped_links([0, 1]))),
        (0, claim("a", {GPU: 2}, prebind=True, tier="lent")),
        (1000, ack("a", ok=False) | {"reason": "no volume"}),
        (2000, {"type": "tick"}),
        (3000, ack("a", attempt=2)),
        (MINUTE, claim("b", {GPU: 1}, priority=9)),
        (MINUTE + 5000, release("a")),
        (2 * MINUTE, claim("a", {GPU: 2})),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    assert rows(tallyard("history", "a", *journal))[2:] == [
        "2 +0ms claim gpu 2; role *, lent",
        "2 +0ms prebind n1, gpu 0-1; lent, by share",
        "3 +1s 1s ack prebind of attempt 1 failed: no volume",
        "3 +1s unreserve n1: failed no volume; next try at +2s",
        "4 +2s 1s prebind n1, gpu 0-1; lent, by share, attempt 2",
        "5 +3s 1s ack prebind of attempt 2 succeeded",
        "5 +3s bind n1, gpu 0-1; lent, by share, attempt 2",
        "6 +1m 57s revoke n1: priority, for b; deadline +1m 30s",
        "7 +1m 5s 5s release",
        "8 +2m 55s claim gpu 2; role *",
        "8 +2m pending " + f"capacity: {records[-1].commands[-1].detail}",
    ]
    steps = [step["what"] for step in tallyard_json("history", "b", *journal)["steps"]]
    assert sorted(steps) == ["bind", "claim", "gains", "hold", "pending"]


def test_history_does_not_list_every_resend_of_a_revoke(tmp_path):
    drain = {"type": "node_drain", "node": "n1", "evict": True}
    start = (0, node("n1", {"cpu": 1}), claim("deaf", {"cpu": 1})), (0, drain)
    records = rounds(*start, *((n * MINUTE,) for n in range(1, 10)))
    printed = rows(tallyard("history", "deaf", "--journal", saved(tmp_path / "j", records)))
    assert printed[4:] == [
        "2 +0ms revoke n1: drain; deadline +30s",
        "11 +9m 9m revoke n1: drain; deadline +30s (sent 10 times)",
    ]


def test_users_text_stays_text_in_every_view(tmp_path):
    evil = "[bold]\x1b[2J\n"
    records = rounds(
        (0, node(evil, {"cpu": 1, f"{evil}/gpu": 1}, labels={evil: evil})),
        (0, claim(evil, {"cpu": 1, f"{evil}/gpu": 1}), claim("next", {"cpu": 1})),
        (HOUR, {"type": "tick"}),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    for words in (
        ["describe", "node", evil],
        ["describe", "claim", evil],
        ["describe", "pool"],
        ["history", evil],
        ["explain", evil],
        ["explain", "next"],
        ["role", "list"],
        ["report"],
        ["report", "--csv"],
    ):
        printed = tallyard(*words, *journal)
        assert "\x1b" not in printed and (
            "\\x1b[2J\\n" in printed or words[0] in ("role", "report")
        )


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        (None, NOW),
        ("#12", Moment(round=12)),
        ("+90s", Moment(time=90_000)),
        ("-15m", Moment(time=MIDNIGHT + HOUR - 15 * MINUTE)),
        ("2:10", Moment(time=MIDNIGHT - 22 * HOUR + 10 * MINUTE)),
        ("08:30+08:00", Moment(time=MIDNIGHT + 30 * MINUTE)),
        ("2026-03-01 00:30:00Z", Moment(time=MIDNIGHT + 30 * MINUTE)),
        (str(MIDNIGHT), Moment(time=MIDNIGHT)),
    ],
)
def test_moments(text, moment):
    assert parse_moment(text, lambda: MIDNIGHT + HOUR) == moment
