"""`run`, `queue`, `logs` and `cancel` on real Kafka, with a worker and two agents."""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from rigs.node import Agent
from rigs.waiting import PATIENCE_SECONDS, wait_for
from tallyard.model.commands import Bind, JobEnd
from tallyard.model.events import Release
from tests.reporter.helpers import is_alive
from tests.support.rounds import PPU

pytestmark = pytest.mark.xdist_group("jobs")

MEET = """
import os, socket, time
rank, place = os.environ["RANK"], (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == "0":
    peer = socket.create_server(place).accept()[0]
while rank == "1" and (peer := socket.socket()).connect_ex(place):
    time.sleep(0.05)
peer.sendall(os.environ["TALLYARD_NODE"].encode())
print("met", peer.recv(9).decode(), "of", os.environ["WORLD_SIZE"])
"""


def written(name):
    return wait_for(lambda: Path(name).exists() and Path(name).read_text())


def test_output_and_status_come_back_and_the_environment_stays_private(lab, tmp_path):
    script = 'pwd; echo "$GIVEN.$KEPT.$HGGC_VISIBLE_DEVICES"; echo oops >&2; exit 3'
    env = os.environ | {"GIVEN": "yes", "KEPT": "hunter2"}
    options = ["--wait", "--name=one", "--gpus=2", "--env=GIVEN"]
    out, err = lab("run", *options, "--", "sh", "-c", script, status=3, env=env)
    assert out == f"{tmp_path}\nyes..0,1\n" == (tmp_path / "one.out").read_text()
    assert "oops\n" in err and "one failed (status 3)" in err
    assert "hunter2" not in repr(lab.records())
    assert lab("logs", "one")[0] == out
    assert "did you mean `one`?" in lab("logs", "onee", status=1)[1]

    for path in tmp_path.glob("one.*"):
        path.unlink()
    tail, remarks = lab("logs", "one")
    assert tail == out and "oops" in remarks and f"in {tmp_path}/one.out" in remarks


def test_two_members_meet_over_their_address_and_port(lab):
    out, _ = lab("run", "--wait", "--name=pair", "--nodes=2", "--", sys.executable, "-c", MEET)
    assert sorted(out.splitlines()) == ["[rank 0] met n2 of 2", "[rank 1] met n1 of 2"]
    for bind in (c for r in lab.records() for c in r.commands if type(c) is Bind):
        if bind.claim == "pair.b":
            own = f"[rank {bind.rank}] met n{2 - bind.rank} of 2\n"
    assert lab("logs", "-f", "pair.b") == (own, "")


def test_a_failing_member_ends_the_other_and_gives_the_status(lab):
    script = (
        "[ $RANK = 0 ] && echo $$ > pid && exec sleep 300; until [ -s pid ]; do sleep .05; done"
    )
    lab("run", "--wait", "--nodes=2", "--gpus=2", "sh", "-c", f"{script}; exit 7", status=7)
    assert not is_alive(written("pid"))


def test_a_time_limit_ends_it(lab):
    options = ["--wait", "--time=300ms", "--gpus=1"]
    assert "time limit" in lab("run", *options, "sleep", 300, status=128 + signal.SIGTERM)[1]


def test_mistakes_are_told_at_once_and_once(lab):
    err = lab("run", "--wait", "--name=typo", "pyhton", status=127)[1]
    assert "could not start (pyhton: No such file or directory)" in err
    binds = [c for r in lab.records() for c in r.commands if type(c) is Bind and c.claim == "typo"]
    assert len(binds) == 1
    assert (
        "largest node that matches has 2" in lab("run", "--wait", "--gpus=4", "true", status=1)[1]
    )
    assert "at most 2 such members" in lab("run", "--wait", "--nodes=3", "true", status=1)[1]
    assert "ended as not_started" in lab("run", "--wait", "--after=typo", "true", status=1)[1]
    assert "did you mean `typo`?" in lab("run", "--after=typoo", "true", status=1)[1]


def test_queue_extend_follow_and_cancel(lab):
    whole = ["--nodes=2", "--gpus=2"]
    lab("run", *whole, "--name=big", "--time=1h", "sh", "-c", "echo $$; exec sleep 300")
    array = lab("run", "--gpus=1", "--array=1-3%1", "sh", "-c", "echo task $TALLYARD_TASK")[
        0
    ].strip()
    assert "is live" in lab("run", "--wait", "--name=big", "true", status=1)[1]
    big, first, rest = map(json.loads, lab("queue", "--json")[0].splitlines())
    assert (big["state"], big["nodes"], big["resources"][PPU]) == ("running", ["n1", "n2"], 2)
    assert big["run_ms"] + big["left_ms"] == 3_600_000 and big["user"]
    assert (first["job"], first["reason"]) == (f"{array}_1", "capacity")
    assert 0 < first["estimated_start"] - big["submitted"] < 3_700_000
    assert (rest["job"], rest["tasks"], rest["reason"]) == (array, "2-3", "job")
    lab("extend", "big", "--to=2h")
    assert [lab.ledger().claims[f"big.{n}"].limit_ms for n in "ab"] == [7_200_000] * 2

    with lab.start("logs", "-f", "big", "--member=1") as following:
        pid = following.stdout.readline()
        assert "did you mean `big`?" in lab("cancel", "bigg", status=1)[1]
        lab("cancel", "big")
        assert "big was cancelled" in following.communicate(timeout=PATIENCE_SECONDS)[1]
    assert not is_alive(pid)
    assert lab("logs", "-f", array)[0] == "".join(f"[task {n}] task {n}\n" for n in (1, 2, 3))


def test_ctrl_c_cancels_a_wait(lab):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = ["run", "--wait", "sh", "-c", "echo $$; exec sleep 300"]
    with lab.start(*command, preexec_fn=as_in_a_terminal) as waiting:
        pid = waiting.stdout.readline()
        waiting.send_signal(signal.SIGINT)
        assert "was cancelled" in waiting.communicate(timeout=PATIENCE_SECONDS)[1]
    assert waiting.returncode == 130 and not is_alive(pid)


def test_a_revoked_job_checkpoints_and_goes_on_with_no_submitter(lab):
    script = """
        [ -e saved.$RANK ] && echo resumed $TALLYARD_RESTARTS && exit
        trap 'touch saved.$RANK; exit 0' TERM; echo up; sleep 300 & wait"""
    lab("run", "--name=lent", "--tier=lent", "--nodes=2", "--gpus=2", "sh", "-c", script)
    written("lent.0.out"), written("lent.1.out")
    lab("run", "--wait", "--priority=1", "--gpus=1", "true")
    out = lab("logs", "-f", "lent", "--member=0")[0]
    assert out == "up\nresumed 1\n" == written("lent.0.out")


def test_killing_the_worker_and_the_agents_repeats_and_loses_nothing(lab):
    script = "echo $TALLYARD_CLAIM $TALLYARD_ATTEMPT >> starts; sleep 0.2; exit $TALLYARD_TASK"
    lab("run", "--name=many", "--array=1-40", "--nodes=2", "--gpus=1", "sh", "-c", script)
    chance = random.Random(1)
    for turn in range(5):
        begun = len(written("starts"))
        wait_for(lambda begun=begun: len(written("starts")) > begun)
        time.sleep(chance.random() * 0.2)
        agent = lab.agents[turn % 2]
        agent.kill()
        if turn == 2:
            lab.worker.kill()
            lab.start_worker()
        agent.start()
    lab.wait_empty()
    members = {f"many_{task}.{n}" for task in range(1, 41) for n in "ab"}
    starts = Counter(written("starts").splitlines())
    assert set(starts.values()) == {1} and starts.keys() <= {f"{name} 1" for name in members}
    records = lab.records()
    events = [e for r in records for e in r.events if type(e) is Release and e.claim in members]
    assert Counter(claim for claim, _ in {(e.claim, e.id) for e in events}) == Counter(members)
    ends = [c for r in records for c in r.commands if type(c) is JobEnd and c.job == "many"]
    assert sorted((e.index, e.status) for e in ends[:-1]) == [(n, n) for n in range(1, 41)]
    lab("audit")


def test_a_mistyped_pool_spoils_nothing_and_can_be_removed(lab):
    said = lab("run", "--pool=defualt", "--name=astray", "true")[1]
    assert "no nodes" in said and "did you mean `default`?" in said
    assert json.loads(lab("describe pool", "--json")[0])["pool"] == "default"
    assert "still has 1 claim" in lab("pool remove", "defualt", status=1)[1]
    assert "has not started" in lab("logs", "astray")[1], "its pool is found"
    said = lab("cancel", "astra", "astray", status=1)[1]
    assert "did you mean `astray`?" in said, "and the known one is cancelled all the same"
    lab("pool remove", "defualt")
    for command in ("cancel", "logs", "drain"):
        assert "did you mean `default`?" in lab(command, "--pool=defualt", "x", status=1)[1]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_job_runs_as_its_sender_and_not_as_the_user_that_it_names(lab):
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        options = ["--pool=shared", "--as-sender"]
        with closing(Agent(lab.kafka, Path(name), "n3", "cpus:1", *options)):
            lab("sender add", "nobody", "--role=*", "--pool=shared", "--no-acls")
            run, env = ["run", "--wait", "--pool=shared"], os.environ | {"LOGNAME": "nobody"}
            assert lab(*run, "--sender=nobody", "id", "-un")[0] == "nobody\n"
            assert "only as their sender" in lab(*run, "id", status=127, env=env)[1]
