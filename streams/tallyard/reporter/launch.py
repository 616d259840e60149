"""Starts a claim's command exactly once, at whatever moment the agent may be killed.

A shepherd is started first, and waits for its input to close. The agent writes the run's record,
with the shepherd's process id, and then closes the input, as its death would too. The shepherd
starts the command only if the record exists. So every command that runs has a record, and the
reverse.
"""

import marshal
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from tallyard.client import StepFailed
from tallyard.model.commands import Grant
from tallyard.model.ports import port_ranges
from tallyard.model.quantities import UNIT
from tallyard.model.values import Devices as DeviceNumbers
from tallyard.model.values import excerpt
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.devices import Devices
from tallyard.reporter.environment import RUN_ID, environment
from tallyard.reporter.processes import boot_id, status_of
from tallyard.reporter.store import RunRecord, Store, file_name
from tallyard.reporter.users import User, user_of

TAIL_BYTES = 2048
_SHEPHERD = (sys.executable, "-I", "-S", str(Path(__file__).with_name("shepherd.py")))
_SCAVENGER_NICENESS = 19


class Unrunnable(StepFailed):
    """The fault is the claim's, so another node or a later try would not help."""


def find_program(grant: Grant) -> str:
    name = grant.command[0]
    if (path := None if "\0" in name else shutil.which(name)) is None:
        raise Unrunnable(f"command: {excerpt(name)} is not a program on {excerpt(grant.node)}")
    return os.path.abspath(path)


def launch(
    grant: Grant,
    store: Store,
    parent: Cgroup | None,
    devices: Devices | None,
    as_sender: bool = False,
) -> tuple[RunRecord, subprocess.Popen[bytes]]:
    try:
        user = user_of(grant) if as_sender else None
    except LookupError as error:
        raise Unrunnable(str(error)) from None
    run_id = uuid.uuid4().hex
    cgroup, child = parent and parent.child(f"run-{run_id}"), None
    try:
        plan = marshal.dumps(_plan(grant, store, environment(grant, run_id, devices, user), user))
        child = _spawn(store, run_id)
        _confine(child.pid, grant, cgroup)
        status = status_of(child.pid)
        assert status and child.stdin  # A child stays in /proc until it is waited for.
        child.stdin.write(plan)
        child.stdin.flush()
        record = RunRecord(
            id=run_id,
            claim=grant.claim,
            seq=grant.seq,
            attempt=grant.attempt,
            is_job=grant.job is not None,
            boot=boot_id(),
            process=status.identity,
            cgroup=str(cgroup.path.absolute()) if cgroup else None,
            whole_devices=_whole_devices(grant),
            ports=port_ranges(grant.resources.ports),
        )
        store.save(record)
    except OSError as error:
        if child:
            child.kill()
            child.communicate()
        if cgroup:
            cgroup.remove()
        with suppress(OSError):
            store.path_of(run_id).unlink()
        raise StepFailed(f"the command could not be started: {error}") from None
    child.stdin.close()
    return record, child


def _plan(
    grant: Grant, store: Store, variables: dict[str, str], user: User | None
) -> dict[str, object]:
    job, sandbox = grant.job, store.sandbox(grant.claim, grant.seq, user)
    if not grant.command[0] or any("\0" in word for word in grant.command):
        raise Unrunnable("command: its program is empty, or a word holds the character NUL")
    if job is None:
        command, names = (find_program(grant), *grant.command[1:]), ["stdout", "stderr"]
        if user is None:  # Root writes nothing where a user could have put a link.
            sandbox.mkdir(parents=True, exist_ok=True)
    else:
        index = "" if job.index is None else f"_{job.index}"
        stem = file_name(job.name) + index + ("" if grant.rank is None else f".{grant.rank}")
        command, names = grant.command, [f"{stem}.out", f"{stem}.err"]
    return {
        "command": [word.encode() for word in command],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
        "user": user and (user.uid, user.gid, user.groups),
        "directory": job and job.directory and job.directory.encode(),
        "output": job and job.output and job.output.encode(),
        "sandbox": bytes(sandbox),
        "file_names": [name.encode() for name in names],
        "append": job is None or grant.restarts > 0,
        "tail_bytes": TAIL_BYTES if job and job.tails else 0,
    }


def _whole_devices(grant: Grant) -> DeviceNumbers:
    amounts = grant.resources.amounts
    return {name: held for name, held in (grant.devices or {}).items() if amounts[name] >= UNIT}


def _spawn(store: Store, run_id: str) -> subprocess.Popen[bytes]:
    """The job's variables are kept from the shepherd, which may begin with more rights."""
    libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    return subprocess.Popen(
        [*_SHEPHERD, store.path_of(run_id), store.reports_of(run_id)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=libraries | {RUN_ID: run_id},
        start_new_session=True,
    )


def _confine(pid: int, grant: Grant, cgroup: Cgroup | None) -> None:
    if cgroup:
        cgroup.add(pid)
        if grant.job and (memory := grant.resources.amounts.get("memory")):
            cgroup.limit_memory(memory // UNIT)
    # A throttle comes a report later. Until then, the kernel itself puts owners first.
    if "cpu" in grant.scavenged.amounts:
        os.setpriority(os.PRIO_PROCESS, pid, _SCAVENGER_NICENESS)
        if cgroup:
            cgroup.yield_to_others()
