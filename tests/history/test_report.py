import csv

import pytest

from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.report import report
from tallyard.ledger.ledger import Ledger
from tests.support.journals import HOUR, random_rounds, rounds, rows, saved, tallyard, tallyard_json
from tests.support.rounds import GPU, claim, node, release


@pytest.fixture
def journal(tmp_path):
    guarantee = {"type": "role", "role": "ml", "guarantee": {GPU: 3}}
    records = rounds(
        (0, node("n1", {"cpu": 16, GPU: 4}), guarantee),
        (0, claim("half", {GPU: 0.5, "cpu": 2}, role="=web")),
        (HOUR, claim("batch", {GPU: 3}, role="ads", tier="lent")),
        (2 * HOUR, claim("train", {GPU: 3, "cpu": 4}, role="ml")),
        (3 * HOUR, release("batch")),
        (3 * HOUR, claim("never", {GPU: 4}, role="ml"), claim("given-up", {GPU: 4}, role="ml")),
        (5 * HOUR, release("train"), release("given-up")),
        (6 * HOUR, {"type": "tick"}),
    )
    return "--journal", saved(tmp_path / "j", records)


def test_the_table(journal):
    assert rows(tallyard("report", *journal)) == [
        "Pool default, +0ms to +6h",
        "role tier bound gpu hours cpu hours mean wait median p99 longest "
        "revoked withdrawn waiting",
        "=web firm 1 3.000 12.0 0ms 0ms 0ms 0ms",
        "ads lent 1 6.000 - 0ms 0ms 0ms 0ms 1",
        "ml firm 1 6.000 8.000 1h 1h 1h 1h 1 1",
        "(all) 3 15.0 20.0 20m 0ms 1h 1h 1 1 1",
    ]


def test_csv_has_every_figure_and_no_formula(journal):
    web, ads, ml = csv.DictReader(tallyard("report", *journal, "--csv").splitlines())
    assert (web["role"], web[f"hours:{GPU}"]) == ("'=web", "3.0")
    assert (ads["revoked"], ads["lost_device_hours"]) == ("1", "6.0")
    assert (ml["wait_p99_ms"], ml["longest_waiting_ms"]) == (str(HOUR), str(3 * HOUR))


def test_a_window_counts_only_the_hours_inside_it(journal):
    found = tallyard_json("report", *journal, "--since", "+2h30m", "--until", "+4h")
    assert (found["since"], found["until"]) == (2.5 * HOUR, 4 * HOUR)
    hours = {row["role"]: row["device_hours"] for row in found["rows"]}
    assert hours == {"=web": 0.75, "ads": 1.5, "ml": 3}
    assert (found["total"]["bound"], found["total"]["waiting"]) == (1, 2)
    by_round = tallyard_json("report", *journal, "--since", "5", "--until", "7")
    assert by_round["total"]["device_hours"] == 7
    assert "no rounds in that time" in tallyard("report", *journal, "--since", "+7h")
    with pytest.raises(TallyardError, match="--since is after --until"):
        tallyard("report", *journal, "--since", "+2h", "--until", "+1h")


@pytest.mark.parametrize("seed", range(6))
def test_hours_equal_what_the_ledger_held_from_round_to_round(tmp_path, seed):
    records, ledger, held = random_rounds(seed, 120), Ledger("default"), 0
    for record in records:
        grants = (claim.grant for claim in ledger.claims.values() if claim.grant)
        held += sum(g.resources.amounts.get("cpu", 0) for g in grants) * (record.time - ledger.time)
        ledger.replay(record)
    [found] = report(Journal(files=(saved(tmp_path / "j", records),)))
    assert found.total.cpu_hours == round(held / 1000 / HOUR, 6) > 0


def test_a_quiet_pool_is_billed_to_the_end_of_the_period(tmp_path, caplog):
    start = (0, node("n1", {GPU: 8}), claim("long", {GPU: 8}))
    busy = rounds(start, (240 * HOUR, release("long")), pool="busy")
    journal = "--journal", saved(tmp_path / "j", [*rounds(start, pool="quiet"), *busy])

    def hours(pool, *period):
        return tallyard_json("report", *journal, "--pool", pool, *period)["total"]["device_hours"]

    assert hours("quiet") == hours("busy") == 8 * 240
    assert hours("quiet", "--since", "+1d", "--until", "+2d") == 8 * 24
    assert not caplog.text
    assert (hours("quiet", "--until", "+31d"), hours("busy", "--until", "+31d")) == (5952, 8 * 240)
    assert hours("quiet", "--since", "+31d", "--until", "+32d") == 8 * 24
    assert "the journal ends at +10d" in caplog.text


def test_by_sender_and_user(tmp_path):
    records = rounds(
        (0, node("n1", {"cpu": 16}), {"type": "sender", "name": "@lab", "roles": ["ml", "web"]}),
        (0, claim("a", {"cpu": 1}, role="ml", sender="@lab", user="somebody else")),
        (0, claim("b", {"cpu": 2}, role="web", sender="@lab"), claim("c", {"cpu": 4})),
        (
            0,
            claim("d", {"cpu": 8}, user='\t=HYPERLINK("x"),1\n'),
            claim("e", {"cpu": 8}, user="-1"),
        ),
        (HOUR, {"type": "tick"}),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    lines = tallyard("report", *journal, "--by", "sender, user", "--csv").splitlines()
    found = [
        (row["sender"], row["user"][:3], row["cpu_hours"], row["waiting"])
        for row in csv.DictReader(lines)
    ]
    assert found == [
        ("", "", "4.0", "0"),
        ("", "'\\t", "8.0", "0"),
        ("", "'-1", "0.0", "1"),
        ("'@lab", "'@l", "3.0", "0"),
    ]
    by_sender = tallyard_json("report", *journal, "--by=sender")["rows"]
    assert [(row["sender"], row["cpu_hours"], "role" in row) for row in by_sender] == [
        ("", 12, False),
        ("@lab", 3, False),
    ]
    assert rows(tallyard("report", *journal, "--by=sender"))[3].startswith("@lab 2 3.000")
    with pytest.raises(TallyardError, match="--by: give any of role, tier, sender, user"):
        tallyard("report", *journal, "--by=team")
