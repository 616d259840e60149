"""What `cancel`, `queue`, `run` and `send` make of a name or a time that may be a slip."""

import json

import pytest

from tallyard.errors import TallyardError
from tallyard.jobs.cancelling import cancellation
from tallyard.jobs.extending import extension
from tallyard.jobs.names import ended_as, home_of, no_job
from tallyard.jobs.request import JobRequest
from tallyard.jobs.slips import slips
from tallyard.jobs.story import Story
from tallyard.ledger.restore import restore
from tallyard.model.events import Cancel
from tests.support.jobs import a_day_of_jobs, cancel, exits, job
from tests.support.journals import HOUR, rounds, saved, tallyard
from tests.support.kafka import run_tallyard
from tests.support.rounds import GPU, node


@pytest.fixture(scope="module")
def pools():
    machine = node("n1", {GPU: 8}, labels={"model": "a100"})
    pair = [each | {"gang": {"name": "band", "size": 2}} for each in job("pair", nodes=2)]
    usual = rounds(
        (0, machine, *job("train"), *job("sweep", indexes=range(2)), *pair),
        (1, exits("train", 3), exits("sweep_0")),
    )
    east = rounds((0, machine, *job("train"), *job("twin"), *job("only")), pool="east")
    west = rounds(
        (0, {"type": "pool", "declared_roles_only": True}, {"type": "role", "role": "vision"}),
        (0, machine, *job("twin", role="vision")),
        pool="west",
    )
    return restore([], [*usual, *east, *west])


def test_a_name_is_looked_for_in_the_usual_pool_and_then_in_the_others(pools):
    assert home_of(pools, "train").pool == "default", "though it has ended there"
    assert home_of(pools, "only").pool == "east"
    assert home_of(pools, "nothing") is None
    with pytest.raises(TallyardError, match="'east' and 'west'; choose one with --pool"):
        home_of(pools, "twin")


def test_ended_jobs_and_tasks_are_known_and_suggested(pools):
    usual = pools["default"]
    assert ended_as(usual, "sweep_0") == ("sweep_0", "succeeded")
    assert ended_as(usual, "sweep_1") is None
    assert str(no_job({"default": usual}, "trian")).endswith("did you mean `train`?")


def test_a_job_that_is_named_by_its_gang_keeps_its_devices_until_it_has_stopped(pools):
    assert cancellation(pools["default"], "band", False) == [Cancel(job="pair")]


def test_logs_finds_a_job_by_its_gang():
    pair = [each | {"gang": {"name": "band", "size": 2}} for each in job("pair", nodes=2)]
    story, wholes = Story("band"), []
    steps = (0, node("n1", {GPU: 8}), pair[0]), (1, pair[1]), (2, exits("pair.0"), exits("pair.1"))
    for record in rounds(*steps):
        story.follow(record)
        wholes.append(story.is_whole)
    assert wholes == [False, True, True] and (len(story.runs), story.end.state) == (2, "succeeded")


@pytest.mark.parametrize(
    ("name", "extended", "too_late"),
    [
        ("sweep", ["sweep_0", "sweep_2"], ["sweep_1"]),
        ("sweep_2", ["sweep_2"], []),
        ("sweep_0.1", ["sweep_0"], []),
        ("sweep_1", [], ["sweep_1"]),
    ],
)
def test_extend_reaches_every_task_that_runs_or_waits(name, extended, too_late):
    nodes = node("n1", {GPU: 2}), node("n2", {GPU: 2})
    sweep = job("sweep", nodes=2, indexes=range(3), max_run_ms=HOUR)
    steps = (0, *nodes, *sweep), (1, cancel("sweep", index=1))
    events, stopping = extension(restore([], rounds(*steps))["default"], name, 2 * HOUR, 2)
    sent = [{"type": "extend", "claim": e.claim, "max_run_ms": e.max_run_ms} for e in events]
    after = restore([], rounds(*steps, (2, *sent)))["default"].claims
    longer = {claim for claim in after if after[claim].limit_ms == 2 * HOUR}
    assert longer == {f"{task}.{n}" for task in extended for n in (0, 1)} and stopping == too_late


def test_extend_neither_ends_a_job_nor_revives_one(pools):
    with pytest.raises(TallyardError, match="band has already run for 3h, so a limit of 2h"):
        extension(pools["default"], "pair", 2 * HOUR, 3 * HOUR)
    with pytest.raises(TallyardError, match="train has already ended: failed"):
        extension(pools["default"], "train", 2 * HOUR, 2)


@pytest.mark.parametrize(
    ("claim", "terms", "hint"),
    [
        ({"pool": "eats"}, {}, "--pool: 'eats' is not known; did you mean `east`?"),
        ({}, {"after": ["trian"]}, "--after: 'trian' is not known; did you mean `train`?"),
        ({"selector": {"model": "A100"}}, {}, "did you mean `model=a100`?"),
        ({"resources": {"nvidia/gpu": 1}}, {}, f"did you mean `{GPU}`?"),
        ({"pool": "west", "role": "vison"}, {}, "did you mean `vision`?"),
    ],
)
def test_a_refused_job_is_told_the_nearest_name(pools, claim, terms, hint):
    [mistyped] = JobRequest("a", {"resources": {GPU: 1}, **claim}, terms).claims()
    [said] = slips(pools, mistyped)
    assert said.endswith(hint)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("jobs") / "journal.jsonl", a_day_of_jobs())


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("train", "train has ended: failed; --ended lists it"),
        ("--ended trian", "did you mean `train`"),
        ("--pool defualt", "did you mean `default`"),
        ("--ended --pool defualt", "did you mean `default`"),
        ("--since +1h", "give --ended"),
    ],
)
def test_queue_refuses_an_unknown_name(day, words, mistake):
    with pytest.raises(TallyardError, match=mistake):
        tallyard("queue", *words.split(), "--journal", day)


def test_queue_hints_at_a_user_that_nearly_has_jobs(day):
    assert "did you mean `ann`?" in tallyard("queue", "--user=anne", "--journal", day)
    assert tallyard("queue", "--ended", "sweep", "--journal", day) == "No job has ended.\n"


def test_send_warns_of_a_window_in_seconds(kafka):
    period = {"from": 1_790_000_000, "until": 1_790_003_600}
    window = json.dumps({"type": "window", "window": "w", "nodes": ["n1"], **period})
    said = run_tallyard(kafka, "send", "-", stdin=window).stderr
    assert all(f"`{field}` {time} looks like seconds" in said for field, time in period.items())
