import pytest

from tallyard.errors import TallyardError
from tallyard.history.comparison import compare
from tallyard.history.journal import Journal
from tallyard.history.trial import Trial, read_settings
from tests.support.journals import HOUR, random_rounds, rounds, rows, saved, tallyard, tallyard_json
from tests.support.rounds import GPU, ack, claim, node, release

SPREAD = {"type": "pool", "placement": "spread"}
TWO_NODES = (0, SPREAD, node("n1", {GPU: 2}), node("n2", {GPU: 2}))


def compared(tmp_path, records, **changed):
    trial = Trial(read_settings(changed))
    [found] = compare(Journal(files=(saved(tmp_path / "j", records),)), trial)
    return found


def spread_out(**big):
    """`big` waits for `a`, since `a` and `b` were given a node each. It runs for an hour."""
    return [
        TWO_NODES,
        (0, claim("a", {GPU: 1}), claim("b", {GPU: 1})),
        (HOUR, claim("big", {GPU: 2}, **big)),
        (3 * HOUR, release("a")),
        (4 * HOUR, release("big")),
        (4 * HOUR, release("b")),
    ]


def test_another_placement_ends_a_wait_and_each_claim_keeps_its_run_time(tmp_path):
    path = saved(tmp_path / "j", rounds(*spread_out()))
    printed = rows(tallyard("replay", "--journal", path, "--set", "placement=binpack"))
    assert printed[:2] == [
        "Pool default, +0ms to +4h, replayed with placement=binpack",
        "recorded replayed change",
    ]
    assert "longest wait 2h 0ms -2h" in printed
    assert "device-hours 9.000 9.000" in printed
    assert "device use 56.25% 56.25%" in printed
    assert "claims on another node 2" in printed


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 10])
def test_with_nothing_changed_direct_claims_are_replayed_exactly(tmp_path, seed):
    found = compared(tmp_path, random_rounds(seed, 150, without=("framework",)))
    assert found.recorded.report.total.bound > 5
    assert found.replayed == found.recorded


@pytest.mark.parametrize("seed", range(4))
def test_under_any_change_every_claim_is_accounted_for(tmp_path, seed):
    records = random_rounds(seed, 120)
    found = compared(tmp_path, records, placement="spread", grace_ms=700, retry_ms=0)
    assert found.replayed.report.until == records[-1].time
    assert found.replayed.report.total.bound > 5 and found.replayed.device_use <= 1.5


def test_a_prebind_is_answered_after_its_recorded_delay_and_fails_as_it_did(tmp_path):
    *start, _, _ = spread_out(prebind=True)
    records = rounds(
        *start,
        (3 * HOUR + 200, ack("big", ok=False)),
        (3 * HOUR + 1200, {"type": "tick"}),
        (3 * HOUR + 1500, ack("big", attempt=2)),
        (4 * HOUR, release("big")),
    )
    found = compared(tmp_path, records, placement="binpack")
    assert found.recorded.report.total.wait_max_ms == 2 * HOUR + 1500
    assert found.replayed.report.total.wait_max_ms == 1500
    assert found.replayed.report.total.device_hours == found.recorded.report.total.device_hours


def test_names_of_claims_and_gangs_may_be_used_again_while_the_first_still_runs(tmp_path):
    gang = {"name": "g", "size": 1}
    records = rounds(
        (0, SPREAD | {"placement": "binpack"}, *TWO_NODES[2:]),
        (0, claim("a", {GPU: 1}), claim("b", {GPU: 1}), claim("job", {GPU: 2}, gang=gang)),
        (HOUR, release("job")),
        (HOUR, claim("job", {GPU: 2}, gang=gang)),
        (2 * HOUR, release("job"), release("a")),
        (5 * HOUR, release("b")),
    )
    found = compared(tmp_path, records, placement="spread")
    total = found.replayed.report.total
    assert (total.bound, found.rejected, total.wait_max_ms) == (4, 0, 2 * HOUR)
    assert total.device_hours == found.recorded.report.total.device_hours == 11


def test_a_claim_that_only_the_replay_revokes_stops_at_its_deadline(tmp_path):
    records = rounds(
        (0, node("n1", {GPU: 2}), claim("low", {GPU: 2})),
        (HOUR, claim("high", {GPU: 2}, priority=5)),
        (2 * HOUR, release("low")),
        (3 * HOUR, release("high")),
    )
    total = compared(tmp_path, records, revocable_by_default=True).replayed.report.total
    assert (total.revoked, total.wait_max_ms) == (1, 30_000)


def test_claims_that_a_setting_refuses_are_counted(tmp_path):
    assert compared(tmp_path, rounds(*spread_out()), device_counts={GPU: [1]}).rejected == 1


def test_where_a_replay_cannot_be_exact_the_change_is_set_against_an_unchanged_one(tmp_path):
    start = [TWO_NODES, (0, claim("a", {GPU: 1}))]
    start += [(0, {"type": "subscribe", "framework": "f", "roles": ["*"]})]
    offer = next(o for o in rounds(*start)[-1].commands if o.node == "n1")
    taken = {"framework": "f", "offers": [offer.offer], "claims": [claim("b", {GPU: 1})]}
    records = rounds(
        *start, (0, {"type": "accept", **taken}), (0, claim("big", {GPU: 2})), (HOUR, release("a"))
    )
    path = saved(tmp_path / "j", records)
    printed = rows(tallyard("replay", "--journal", path, "--set", "placement=spread"))
    assert printed[1] == "recorded unchanged replayed"
    assert "longest wait 0ms 1h 1h" in printed


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("placement", "write NAME=VALUE"),
        ("placement=tight", "binpack"),
        ("plcement=binpack", "is not one of placement, weights"),
        ("grace_ms=-1", "grace_ms"),
        ('plugins=["absent"]', "not installed"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_read(tmp_path, setting, words):
    with pytest.raises(TallyardError, match=words):
        tallyard("replay", "--journal", tmp_path / "absent", "--set", setting)


@pytest.fixture
def with_policy(tmp_path):
    """`ads` fills the node, but for its limit, an hour before `ml` asks for half of it."""
    limit = {"type": "role", "role": "ads", "limit": {GPU: 4}}
    records = rounds(
        (0, node("n1", {GPU: 4}), limit),
        (0, *(claim(name, {GPU: 2}, role="ads") for name in "abc")),
        (HOUR, limit, claim("train", {GPU: 2}, role="ml")),
        (2 * HOUR, node("n2", {GPU: 4})),
        (3 * HOUR, release("train"), release("a")),
        (9 * HOUR, release("b"), release("c")),
    )
    journal = saved(tmp_path / "j", [*records, *rounds((0, node("n1", {GPU: 1})), pool="other")])

    def arguments(text):
        (tmp_path / "policy.yaml").write_text(text)
        return "replay", "--journal", journal, "--policy", tmp_path / "policy.yaml"

    return arguments


def test_a_policy_holds_throughout_and_each_roles_waits_are_compared(with_policy):
    printed = rows(tallyard(*with_policy(f"roles: {{ads: {{limit: {{{GPU}: 2}}}}}}")))
    assert printed[0] == "Pool default, +0ms to +9h, replayed with 1 role of the policy"
    assert printed[-4:] == [
        "By role recorded -> replayed",
        "role bound waiting mean wait p99 wait device-hours revoked",
        "ads 3 -> 2 0 -> 1 1h -> 1h 30m 3h 36.0 -> 18.0 0",
        "ml 1 0 1h -> 0ms 1h -> 0ms 2.000 0",
    ]


def test_roles_that_a_policy_leaves_out_stay_as_recorded_unless_it_prunes(with_policy):
    arguments = with_policy("settings: {grace_ms: 5, retry_ms: 7}")
    kept = tallyard_json(*arguments, "--set", "grace_ms=9")
    assert kept["changed"] == {"grace_ms": 9, "retry_ms": 7}
    assert kept["replayed"]["by_role"] == kept["recorded"]["by_role"]
    pruned = tallyard_json(*arguments, "--prune")
    assert pruned["replayed"]["by_role"]["ads"]["wait_max_ms"] == 2 * HOUR


@pytest.mark.parametrize(
    ("text", "more", "words"),
    [
        ("roles: {ads: {limt: 1}}", (), "policy.yaml:1: role 'ads': unknown key 'limt'"),
        ("pool: gone", (), "no round of pool 'gone'"),
        ("roles: {}", ("--pool", "other"), "no document for pool 'other'"),
        ("settings: {plugins: [absent]}", (), "not installed"),
    ],
)
def test_a_policy_that_cannot_be_tried_is_refused(with_policy, text, more, words):
    with pytest.raises(TallyardError, match=words):
        tallyard(*with_policy(text), *more)
