import asyncio
import os
import signal
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rigs.waiting import wait_for
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.processes import send_signal
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor


@pytest.fixture
def state_dir(tmp_path):
    """Runs outlive their agent, so whatever is recorded here is killed after the test."""
    root = tmp_path / "state"
    yield root
    for directory in root.glob("*"):
        with closing(Store(directory)) as store:
            for run in Supervisor(store, None).live():
                send_signal(run.members(), signal.SIGKILL)


@pytest.fixture
def store(state_dir):
    with closing(Store(state_dir / "n1")) as opened:
        yield opened


@pytest.fixture
async def supervise(store):
    """Each call is a restart of the agent."""
    tasks = []

    def start(cgroup=None):
        for task in tasks:
            task.cancel()
        supervisor = Supervisor(store, cgroup)
        tasks.append(asyncio.create_task(supervisor.tend()))
        return supervisor

    yield start
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
def own_cgroup():
    """A new cgroup v2 beneath this process's."""
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    mount = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    here = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    if mount is None or not os.access(Path(mount, here), os.W_OK):
        pytest.skip("needs a cgroup v2 that this user may write")
    path = Path(mount, here, f"tallyard-test-{uuid.uuid4().hex[:8]}")
    path.mkdir()
    yield Cgroup.delegated(path)
    Cgroup(path).kill()
    wait_for(lambda: "populated 0" in (path / "cgroup.events").read_text())
    for child in [*filter(Path.is_dir, path.iterdir()), path]:
        child.rmdir()
