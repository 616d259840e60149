"""Starts a claim's command exactly once, at whatever moment the agent may be killed.

A shell is started first, and waits for its input to close. The agent writes the run's record, with
that shell's process id, and then closes the input, as its death would too. The shell becomes the
command only if the record exists. So every command that runs has a record, and the reverse.
"""

import os
import shutil
import subprocess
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
from tallyard.reporter.environment import environment
from tallyard.reporter.processes import boot_id, status_of
from tallyard.reporter.store import RunRecord, Store

# The command arrives as arguments, so the shell never reads it as script.
_GATE = 'read -r _; test -e "$0" && exec "$@" </dev/null'
_SCAVENGER_NICENESS = 19


def find_program(grant: Grant) -> str:
    name = grant.command[0]
    if (path := None if "\0" in name else shutil.which(name)) is None:
        raise StepFailed(f"command: {excerpt(name)} is not a program on {excerpt(grant.node)}")
    return os.path.abspath(path)


def launch(
    grant: Grant, store: Store, parent: Cgroup | None, devices: Devices | None
) -> tuple[RunRecord, subprocess.Popen[bytes]]:
    run_id = uuid.uuid4().hex
    gated = ["/bin/sh", "-c", _GATE, store.path_of(run_id), find_program(grant), *grant.command[1:]]
    cgroup, child = parent and parent.child(f"run-{run_id}"), None
    try:
        variables = environment(grant, run_id, devices)
        child = _spawn(list(map(str, gated)), store.sandbox(grant.claim, grant.seq), variables)
        _confine(child.pid, grant, cgroup)
        status = status_of(child.pid)
        assert status and child.stdin  # A child stays in /proc until it is waited for.
        record = RunRecord(
            id=run_id,
            claim=grant.claim,
            seq=grant.seq,
            boot=boot_id(),
            process=status.identity,
            cgroup=str(cgroup.path.absolute()) if cgroup else None,
            whole_devices=_whole_devices(grant),
            ports=port_ranges(grant.resources.ports),
        )
        store.save(record)
    except (OSError, ValueError) as error:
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


def _whole_devices(grant: Grant) -> DeviceNumbers:
    amounts = grant.resources.amounts
    return {name: held for name, held in (grant.devices or {}).items() if amounts[name] >= UNIT}


def _spawn(command: list[str], sandbox: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    sandbox.mkdir(parents=True, exist_ok=True)
    with (sandbox / "stdout").open("ab") as stdout, (sandbox / "stderr").open("ab") as stderr:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            cwd=sandbox,
            env=variables,
            start_new_session=True,
        )


def _confine(pid: int, grant: Grant, cgroup: Cgroup | None) -> None:
    if cgroup:
        cgroup.add(pid)
    # A throttle comes a report later. Until then, the kernel itself puts owners first.
    if "cpu" in grant.scavenged.amounts:
        os.setpriority(os.PRIO_PROCESS, pid, _SCAVENGER_NICENESS)
        if cgroup:
            cgroup.yield_to_others()
