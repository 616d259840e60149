"""Real processes, with no Kafka."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from rigs.checkout import ROOT
from tallyard.client import StepFailed, TallyardError
from tallyard.model.jobs import Outcome
from tallyard.model.resources import Resources
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.meter import Meter
from tallyard.reporter.processes import Identity
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor
from tests.kafka.helpers import eventually
from tests.reporter.helpers import (
    SPIN,
    bind,
    cores_used,
    is_alive,
    is_paused,
    shell,
    start,
    until_it_uses,
    written,
)

PPU = "alibabacloud.com/ppu"
SLEEP = ("sleep", "300")


async def output(supervise, store, grant):
    run = await start(supervise(), grant)
    await eventually(lambda: run.ended)
    return (store.sandbox(grant.claim, grant.seq) / "stdout").read_text()


async def test_a_command_gets_its_devices_and_ports_and_no_password(supervise, store, monkeypatch):
    monkeypatch.setenv("TALLYARD_SASL_PASSWORD", "secret")
    resources = {PPU: 2, "ports": [[31005, 31006], [31009, 31009]]}
    grant = bind("a", ("env",), resources=resources, devices={PPU: (3, 1)}, rank=0)
    lines = (await output(supervise, store, grant)).splitlines()
    assert set(lines) >= {
        "CUDA_VISIBLE_DEVICES=3,1",
        "HGGC_VISIBLE_DEVICES=3,1",
        "PORT=31005",
        "PORT2=31009",
        "TALLYARD_PORTS=31005-31006,31009-31009",
        "TALLYARD_CLAIM=a",
        "TALLYARD_RANK=0",
    }
    assert "TALLYARD_SASL_PASSWORD=secret" not in lines


async def test_a_claim_with_no_devices_sees_none(supervise, store, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert "CUDA_VISIBLE_DEVICES=\n" in await output(supervise, store, bind("a", ("env",)))


async def test_names_and_arguments_stay_text(supervise, store):
    words = ["$(echo no)", "a b; c", "*", "", "-n", "é\n"]
    grant = bind("../../" + "é" * 400, ("printf", "[%s]", *words))
    assert await output(supervise, store, grant) == "".join(f"[{word}]" for word in words)
    assert store.sandbox(grant.claim, 1).resolve().parent == store.directory / "work"


@pytest.mark.parametrize("command", [("no-such-program",), ("",), ("/",), ("echo", "a\0b")])
async def test_a_command_that_cannot_start_fails_the_step(supervise, store, command):
    with pytest.raises(StepFailed, match="command"):
        await start(supervise(), bind("a", command))
    assert store.runs() == []


async def test_what_a_finished_command_leaves_behind_is_killed(supervise, tmp_path):
    script = 'setsid sleep 300 & a=$!; env -i sleep 300 & echo $a $! > "$0"; exit 3'
    run = await start(supervise(), bind("a", shell(script, tmp_path / "pids")))
    await eventually(lambda: run.ended)
    assert run.outcome() == Outcome(status=3, finished=True, files=run.files())
    assert not any(map(is_alive, (await written(tmp_path / "pids")).split()))


async def test_stop_asks_first_and_kills_at_the_deadline(supervise, tmp_path):
    supervisor, log = supervise(), tmp_path / "log"
    script = 'trap \'echo term >> "$0"\' TERM; echo up > "$0"; while :; do sleep 0.05; done'
    run = await start(supervisor, bind("a", shell(script, log)))
    await written(log)
    supervisor.cap(run, 1)
    began = time.monotonic()
    supervisor.stop(run, 1, held=True)
    supervisor.stop(run, 300, held=True)
    await eventually(lambda: run.ended)
    assert time.monotonic() - began >= 1
    assert (log.read_text(), run.outcome().signal) == ("up\nterm\n", signal.SIGKILL)


async def test_a_restart_finds_the_run_with_its_cap_and_starts_nothing(supervise, tmp_path):
    grant = bind("a", shell(f'echo $$ >> "$0"; {SPIN}', tmp_path / "starts"))
    first = supervise()
    first.cap(await start(first, grant), 1)
    pid = await written(tmp_path / "starts")
    second = supervise()
    run = await start(second, grant)
    assert (
        run.paced
        and run.record.process.pid == psutil.Process(int(pid)).ppid()
        and len(second.runs) == 1
    )
    second.stop(run, 0, held=True)
    third = supervise()
    await eventually(lambda: third.runs[0].ended)
    assert not is_alive(pid) and (tmp_path / "starts").read_text() == pid


DYING_AGENT = """
import os, sys
from pathlib import Path
from tallyard.reporter import launch
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor
from tests.reporter.helpers import bind, shell
store = Store(Path(sys.argv[1]))
def save_or_not(record, save=store.save):
    if sys.argv[2] == "after":
        save(record)
    print(record.process.pid, flush=True)
    os._exit(9)
store.save = save_or_not
launch.launch(bind("a", shell('echo ran >> "$0"', sys.argv[3])), store, None, None)
"""


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_an_agent_that_dies_while_it_records_a_start_runs_it_once(
    state_dir, tmp_path, moment, request
):
    log = tmp_path / "log"
    command = [sys.executable, "-c", DYING_AGENT, state_dir / "n1", moment, log]
    pid = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout
    await eventually(lambda: not is_alive(pid))
    assert log.exists() == (moment == "after")
    supervisor = Supervisor(request.getfixturevalue("store"), None)
    await start(supervisor, bind("a", shell('echo ran >> "$0"', log)))
    await eventually(lambda: not supervisor.runs[0].leads())
    assert supervisor.runs[0].outcome().status == 0
    assert log.read_text() == "ran\n"


@pytest.mark.parametrize("change", ["reboot", "another process has its id"])
async def test_a_process_that_is_not_the_recorded_one_is_left_alone(supervise, store, change):
    record = (await start(supervise(), bind("a", SLEEP))).record
    pid, started = record.process
    other = {"boot": "earlier"} if change == "reboot" else {"process": Identity(pid, started - 1)}
    store.save(replace(record, id="stale", seq=0, kill_at=1.0, **other))
    stale, _ = supervise().runs
    await eventually(lambda: stale.ended)
    assert is_alive(pid)


async def test_a_bind_of_ports_or_devices_still_in_use_ends_their_user_first(supervise):
    supervisor = supervise()
    wants = [{"ports": [[80, 81]]}, {PPU: 1}, {PPU: 0.5}]
    by_port, by_device, sharer = [
        await start(supervisor, bind(f"c{n}", SLEEP, n, want, devices={PPU: (n,)} if n else None))
        for n, want in enumerate(wants)
    ]
    await start(supervisor, bind("d", SLEEP, 4, {PPU: 1, "ports": [[81, 81]]}, devices={PPU: (1,)}))
    await start(supervisor, bind("e", SLEEP, 5, {PPU: 0.5}, devices={PPU: (2,)}))
    assert by_port.ended and by_device.ended and not by_port.record.held
    assert is_alive(sharer.record.process.pid)


async def test_scavengers_run_at_the_lowest_priority(supervise, store):
    grant = bind("a", ("nice",), scavenged=Resources.parse({"cpu": 1}))
    assert await output(supervise, store, grant) == "19\n"


@pytest.mark.parametrize("confined", [False, True], ids=["no cgroup", "cgroup"])
async def test_a_cap_holds_for_child_processes_and_lifts(supervise, tmp_path, request, confined):
    cgroup = request.getfixturevalue("own_cgroup") if confined else None
    supervisor = supervise(cgroup)
    script = f'setsid sh -c "{SPIN}" & echo $! > "$0"; wait'
    run = await start(supervisor, bind("a", shell(script, tmp_path / "pid")))
    pid = await written(tmp_path / "pid")
    await until_it_uses(pid, 0.1)
    supervisor.cap(run, 1)
    await eventually(lambda: run.paced is False or is_paused(pid))
    assert await cores_used(pid, 1) < 0.03
    supervisor.cap(run, None)
    await until_it_uses(pid, 0.1)
    if cgroup:
        assert int(pid) in Cgroup(Path(run.record.cgroup)).pids()
    supervisor.stop(run, 0, held=True)
    await eventually(lambda: run.ended)
    assert not is_alive(pid) and not (cgroup and os.path.exists(run.record.cgroup))


async def test_the_meter_tells_a_busy_run_from_a_large_one(supervise, tmp_path):
    supervisor, meter = supervise(), Meter(claims_only=False)
    hog = (
        "import sys,time; held = b'x' * 2**26; print(file=open(sys.argv[1], 'w')); time.sleep(300)"
    )
    await start(supervisor, bind("large", (sys.executable, "-c", hog, str(tmp_path / "up"))))
    await start(supervisor, bind("busy", shell(f"({SPIN}) & wait"), 2))
    await written(tmp_path / "up")
    capacity = {"cpu": 10**6, "memory": 2**60}
    assert meter.read(supervisor.runs, capacity)[0] == {}
    await asyncio.sleep(1)
    supervisor.census.refresh()
    claims, system = meter.read(supervisor.runs, capacity)
    large, busy = claims["large"].to_json(), claims["busy"].to_json()
    assert large["cpu"] < busy["cpu"] < 1.5
    assert busy["memory"] < 2**24 and 2**26 < large["memory"] < 2**27
    assert system.to_json()["memory"] > 2**24


def test_one_agent_at_a_time_has_the_state(store):
    with pytest.raises(TallyardError, match="another `tallyard node`"):
        Store(store.directory)


@pytest.mark.parametrize("content", [b"", b'{"id": 1}', b"\xff\xfe"])
def test_a_damaged_record_is_named(store, content):
    store.path_of("bad").write_bytes(content)
    with pytest.raises(TallyardError, match=r"bad\.json is damaged"):
        store.runs()
    store.path_of("bad").unlink()
