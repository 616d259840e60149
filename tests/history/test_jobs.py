"""Jobs in `queue`, `history`, `explain`, `describe`, `report`, `replay` and the console."""

import json

import pytest

from tallyard.errors import TallyardError
from tests.console.serving import console_of
from tests.support.jobs import CRASH, a_day_of_jobs, cancel, exits, job, stopped
from tests.support.journals import HOUR, MINUTE, rounds, rows, saved, tallyard, tallyard_json
from tests.support.rounds import GPU, node


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("jobs") / "journal.jsonl", a_day_of_jobs())


def lines(journal, *arguments):
    return list(map(json.loads, tallyard(*arguments, "--json", "--journal", journal).splitlines()))


def test_queue_lists_what_runs_and_folds_an_arrays_rest(journal):
    running, held = lines(journal, "queue")
    assert (running["job"], running["run_ms"], running["user"]) == ("sweep_0", MINUTE, "ann")
    assert (held["job"], held["tasks"], held["reason"]) == ("sweep", "1-4", "job")
    assert "sweep_[1-4] ann * waiting" in rows(tallyard("queue", "--journal", journal))[2]
    then = lines(journal, "queue", "--at=3")
    assert [(row["job"], row["state"], row["reason"]) for row in then] == [
        ("train", "stopping", "priority"),
        ("urgent", "waiting", "revoking"),
        ("after", "waiting", "job"),
    ]
    assert [row["job"] for row in lines(journal, "queue", "--at=3", "--user=ann")] == ["train"]
    with pytest.raises(TallyardError, match="did you mean 'sweep'"):
        lines(journal, "queue", "swep")


def test_queue_lists_how_past_jobs_ended(journal):
    ended = {row["job"]: row for row in lines(journal, "queue", "--ended")}
    assert [(name, row["state"]) for name, row in ended.items()][:4] == [
        ("urgent", "succeeded"),
        ("train", "failed"),
        ("after", "dependency_failed"),
        ("typo0", "not_started"),
    ]
    train = ended["train"]
    assert (train["status"], train["restarts"], train["started"]) == (3, 1, 2 * HOUR)
    assert len(lines(journal, "queue", "--ended", "--since=+4h")) == 3


def test_a_job_stands_for_its_claims(journal):
    said = tallyard("history", "train", "--journal", journal)
    assert "train: restart 1, after priority" in said and "train failed (status 3)" in said
    assert "ValueError: <u>\\x1b[2J" in said
    assert (
        "job failed (status 3)"
        in tallyard_json("explain", "train", "--journal", journal)["summary"]
    )
    waiting = tallyard_json("explain", "after", "--at=2", "--journal", journal)
    assert waiting["reason"] == "job" and "'train'" in waiting["summary"]
    members = lines(journal, "describe", "claim", "train", "--at=1")
    assert [member["claim"] for member in members] == ["train.0", "train.1"]
    with pytest.raises(TallyardError, match="did you mean `train`"):
        tallyard("history", "trian", "--journal", journal)


def test_report_counts_outcomes_and_names_a_node_on_which_starts_fail(journal):
    report = tallyard_json("report", "--until=+4h", "--journal", journal)
    counts = ("bound", "succeeded", "failed", "not_started", "withdrawn", "wait_max_ms")
    assert [report["total"][name] for name in counts] == [5, 1, 1, 3, 1, HOUR]
    assert report["total"]["device_hours"] == 4 + 1 + 4
    assert "The last 3 starts on node n1 failed: pyhton" in tallyard("report", "--journal", journal)


def test_replay_gives_each_run_its_time_again(journal):
    comparison = tallyard_json("replay", "--journal", journal)
    recorded, again = (comparison[side]["report"]["total"] for side in ("recorded", "unchanged"))
    assert comparison["rejected"] == 0
    for figure in ("bound", "device_hours", "not_started"):
        assert again[figure] == recorded[figure], figure


async def test_the_console_knows_a_job_by_its_name(journal):
    async with console_of(journal) as console:
        page = await console.get("claim", pool="default", name="train")
        assert page["steps"][-1]["says"] == "train failed (status 3)"
        assert CRASH in [step["message"].get("outcome", {}).get("stderr") for step in page["steps"]]
        assert (await console.get("explanation", pool="default", name="sweep"))["reason"] == "job"
        assert (await console.get("totals", pool="default", at="5"))["placed"] == 2


def test_a_release_that_came_twice_is_one_outcome_with_its_error(tmp_path):
    release = exits("a", 3, finished=False, stderr="boom") | {"id": "r"}
    twice = rounds((0, node("n1", {GPU: 1}), *job("a")), (1, release), (2, release))
    said = tallyard("history", "a", "--journal", saved(tmp_path / "journal.jsonl", twice))
    assert (said.count("release"), said.count("boom")) == (1, 1)


@pytest.mark.parametrize(
    ("words", "near"),
    [
        ("describe pool --pool=defualt", "default"),
        ("report --pool=defualt", "default"),
        ("defrag --node=n11", "n1"),
    ],
)
def test_a_mistyped_pool_or_node_comes_with_the_nearest(journal, words, near):
    with pytest.raises(TallyardError, match=f"did you mean `{near}`"):
        tallyard(*words.split(), "--journal", journal)


@pytest.mark.parametrize("since", [[], ["--since=+61m"]])
def test_report_does_not_count_a_cancelled_job_as_revoked(tmp_path, since):
    records = rounds(
        (0, node("n1", {GPU: 1}), *job("a")),
        (HOUR, cancel("a")),
        (2 * HOUR, stopped("a")),
    )
    total = tallyard_json("report", *since, "--journal", saved(tmp_path / "j", records))["total"]
    assert total["device_hours"] > 0
    assert (total["revoked"], total["lost_device_hours"], total["failed"]) == (0, 0, 0)


def test_report_does_not_count_the_rest_of_a_failed_job_as_revoked(journal):
    total = tallyard_json("report", "--journal", journal)["total"]
    assert (total["revoked"], total["lost_device_hours"]) == (2, 4)  # For `urgent` alone.


def test_explain_opens_with_how_a_job_ended(journal):
    whole, survivor = (
        tallyard_json("explain", name, "--journal", journal) for name in ("train", "train.0")
    )
    opening = "At +3h the job failed (status 3). "
    assert whole["summary"].startswith(f"{opening}Claim train.1 was bound on ")
    assert whole["because"][0] == "The job ended because of claim train.1."
    assert survivor["summary"].startswith(f"{opening}It was revoked on ")


def test_explain_gives_a_task_its_own_end_and_not_its_arrays(tmp_path):
    records = rounds(
        (0, node("n1", {GPU: 2}), *job("a", indexes=range(2))),
        (1, exits("a_0", 3)),
        (2, exits("a_1")),
    )
    path = saved(tmp_path / "journal.jsonl", records)
    for name, end in {
        "a": "failed (status 3)",
        "a_0": "failed (status 3)",
        "a_1": "succeeded",
    }.items():
        assert f"the job {end}." in tallyard_json("explain", name, "--journal", path)["summary"]
