"""A job's member under a real shepherd, with no Kafka."""

import signal

import pytest
from msgspec.structs import replace

from tallyard.model.jobs import Job, Rendezvous
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.environment import environment
from tallyard.reporter.launch import TAIL_BYTES
from tests.kafka.helpers import eventually
from tests.reporter.helpers import bind, shell, start, written
from tests.support.rounds import GPU


def member(command, job=None, **fields):
    return bind("a", command, job=Job(name="train", **(job or {})), **fields)


async def outcome(supervisor, grant):
    run = await start(supervisor, grant)
    await eventually(lambda: run.ended)
    return run.outcome()


@pytest.mark.parametrize(
    ("script", "status", "number"), [("exit 139", 139, None), ("kill -SEGV $$", None, 11)]
)
async def test_a_status_and_a_signal_are_told_apart(supervise, script, status, number):
    found = await outcome(supervise(), member(shell(f"ulimit -c 0; {script}")))
    assert (found.status, found.signal, found.finished) == (status, number, True)


@pytest.mark.parametrize("tails", [True, False])
async def test_the_tail_is_bounded_and_is_text(supervise, tails):
    script = r"seq 100000 >&2; printf 'end\377' >&2"
    stderr = (await outcome(supervise(), member(shell(script), {"tails": tails}))).stderr
    assert len(stderr) == TAIL_BYTES * tails and stderr.endswith("100000\nend\ufffd" * tails)


async def test_without_the_directory_it_runs_in_the_agents_and_says_so(supervise, store, tmp_path):
    found = await outcome(supervise(), member(("pwd",), {"directory": f"{tmp_path}/absent"}))
    sandbox = store.sandbox("a", 1)
    assert (found.stdout, found.files.stdout) == (f"{sandbox}\n", f"{sandbox}/train.out")
    assert "absent: No such file or directory; running in the agent's" in found.stderr


async def test_a_directory_that_takes_no_files_is_still_run_in(supervise, store):
    found = await outcome(supervise(), member(("pwd",), {"directory": "/proc"}))
    assert (found.stdout, found.files.stderr) == ("/proc\n", f"{store.sandbox('a', 1)}/train.err")


@pytest.mark.parametrize(("restarts", "kept"), [(0, ""), (1, "earlier\n")])
async def test_only_a_restart_appends_and_not_a_second_try_at_the_first_run(
    supervise, tmp_path, restarts, kept
):
    (tmp_path / "train.out").write_text("earlier\n")
    grant = member(("echo", "now"), {"directory": str(tmp_path)}, attempt=2, restarts=restarts)
    assert (await outcome(supervise(), grant)).stdout == f"{kept}now\n"


async def test_a_script_with_no_first_line_runs_from_the_jobs_path(supervise, tmp_path):
    (tmp_path / "bare").write_text('echo "[$1]"')
    (tmp_path / "bare").chmod(0o755)
    grant = member(("bare", "$HOME"), {"env": {"PATH": str(tmp_path)}})
    assert (await outcome(supervise(), grant)).stdout == "[$HOME]\n"


@pytest.mark.parametrize(
    ("command", "job", "cause"),
    [
        (("./absent",), {}, "./absent: No such file"),
        (("/etc/passwd",), {}, "/etc/passwd: Permission denied"),
        (("true",), {"output": "/proc/logs"}, "/proc/logs: No such file"),
    ],
)
async def test_what_cannot_start_gives_the_cause(supervise, command, job, cause):
    found = await outcome(supervise(), member(command, job))
    assert not found.started and found.detail.startswith(cause)


async def test_a_run_that_is_stopped_as_it_starts_still_gets_sigterm(supervise):
    supervisor = supervise()
    run = await start(supervisor, member(("sleep", "300")))
    supervisor.stop(run, 300, held=True)
    await eventually(lambda: run.ended)
    assert (run.outcome().signal, run.outcome().finished) == (signal.SIGTERM, False)


async def test_a_clean_exit_on_sigterm_is_not_a_finish(supervise, tmp_path):
    supervisor, script = supervise(), 'trap "exit 0" TERM; echo > "$0"; sleep 300 & wait'
    run = await start(supervisor, member(shell(script, tmp_path / "up")))
    await written(tmp_path / "up")
    supervisor.stop(run, 300, held=True)
    await eventually(lambda: run.ended)
    assert (run.outcome().status, run.outcome().finished) == (0, False)


@pytest.mark.parametrize(("command", "lost"), [(("true",), False), (("sleep", "300"), True)])
async def test_a_reboot_loses_only_a_run_that_had_not_ended(supervise, store, command, lost):
    run = await start(supervise(), member(command))
    await eventually(lambda: run.files() and (lost or run.ended))
    store.save(replace(run.record, boot="earlier"))
    assert supervise().runs[0].outcome().lost == lost
    store.save(run.record)


async def test_memory_is_limited_and_its_lack_is_named(supervise, tmp_path, monkeypatch):
    """Plain files stand for the kernel's."""
    (group := tmp_path / "group").mkdir()
    for name, text in (("max", "max"), ("swap.max", "max"), ("events", "oom 1\noom_kill 1\n")):
        (group / f"memory.{name}").write_text(text)
    monkeypatch.setattr(Cgroup, "child", lambda *_: Cgroup(group))
    grant = member(shell("kill -KILL $$"), resources={"memory": "1Gi"})
    assert (await outcome(supervise(Cgroup(tmp_path)), grant)).detail == "it ran out of memory"
    assert [(group / f"memory.{n}").read_text() for n in ("max", "swap.max")] == [str(2**30), "0"]


def test_torchrun_gets_a_process_for_each_device():
    meeting = Rendezvous(size=3, address="10.0.0.1", port=31000)
    job = {"env": {"RANK": "9", "CUDA_VISIBLE_DEVICES": "7"}}
    grant = member((), job, rank=2, rendezvous=meeting, devices={GPU: (1, 0)}, restarts=1)
    assert environment(grant, "id", None).items() >= {
        ("PET_NNODES", "3"),
        ("PET_NODE_RANK", "2"),
        ("PET_NPROC_PER_NODE", "2"),
        ("PET_MASTER_ADDR", "10.0.0.1"),
        ("PET_MASTER_PORT", "31000"),
        ("RANK", "2"),
        ("CUDA_VISIBLE_DEVICES", "1,0"),
        ("TALLYARD_RESTARTS", "1"),
    }
