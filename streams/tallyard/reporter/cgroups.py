"""A cgroup v2 for each run, beneath one that has been handed to the agent."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from tallyard.errors import TallyardError
from tallyard.model.quantities import UNIT

AGENT_LEAF = "agent"
_PERIOD_US, _LONGEST_PERIOD_US, _LEAST_QUOTA_US = 100_000, 1_000_000, 1000


class Cgroup:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def delegated(cls, path: Path) -> Self:
        """Readies it to have children. The kernel lets only leaves hold processes."""
        group = cls(path)
        offered = group._read("cgroup.controllers")
        if offered is None:
            raise TallyardError(f"--cgroup: {path} is not a directory of cgroup v2")
        if os.getpid() in group.pids():
            group.child(AGENT_LEAF).add(os.getpid())
        for controller in {"cpu", "memory"}.intersection(offered.split()):
            (path / "cgroup.subtree_control").write_text(f"+{controller}")
        return group

    def child(self, name: str) -> "Cgroup":
        return Cgroup(self.path / name)

    def add(self, pid: int) -> None:
        self.path.mkdir(exist_ok=True)
        (self.path / "cgroup.procs").write_text(str(pid))

    def pids(self) -> list[int]:
        return list(map(int, (self._read("cgroup.procs") or "").split()))

    def offers_cpu(self) -> bool:
        return "cpu" in (self._read("cgroup.controllers") or "").split()

    def cap(self, cpu: int | None) -> bool:
        """In thousandths of a core. False if this cgroup cannot do it."""
        if cpu is None:
            return self._write("cpu.max", f"max {_PERIOD_US}")
        fits = cpu * _PERIOD_US // UNIT >= _LEAST_QUOTA_US
        period = _PERIOD_US if fits else _LONGEST_PERIOD_US
        return self._write("cpu.max", f"{cpu * period // UNIT} {period}")

    def limit_memory(self, size: int) -> None:
        """Beyond it the kernel kills a process. With swap, the run would only crawl."""
        self._write("memory.max", str(size))
        self._write("memory.swap.max", "0")

    def ran_out_of_memory(self) -> bool:
        return bool(self._statistic("memory.events", "oom_kill"))

    def yield_to_others(self) -> None:
        self._write("cpu.weight", "1")

    def kill(self) -> None:
        self._write("cgroup.kill", "1")

    def remove(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def cpu_seconds(self) -> float | None:
        used = self._statistic("cpu.stat", "usage_usec")
        return None if used is None else used / 1e6

    def memory_bytes(self) -> int | None:
        """The working set, as the kubelet counts it."""
        current = self._read("memory.current")
        reclaimable = self._statistic("memory.stat", "inactive_file") or 0
        return None if current is None else max(0, int(current) - reclaimable)

    def _statistic(self, file: str, name: str) -> int | None:
        rows = map(str.split, (self._read(file) or "").splitlines())
        return next((int(row[1]) for row in rows if row[0] == name), None)

    def _read(self, file: str) -> str | None:
        try:
            return (self.path / file).read_text()
        except OSError:
            return None

    def _write(self, file: str, text: str) -> bool:
        try:
            descriptor = os.open(self.path / file, os.O_WRONLY | os.O_TRUNC)
            with open(descriptor, "w") as opened:
                opened.write(text)
        except OSError:
            return False
        return True


def choose_cgroup(choice: str) -> Cgroup | None:
    if choice == "off":
        return None
    if choice != "auto":
        return Cgroup.delegated(Path(choice))
    try:
        own = own_cgroup(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
        return Cgroup.delegated(own) if own else None
    except OSError:
        return None


def own_cgroup(membership: str, mount: Path) -> Path | None:
    """The cgroup that this process has to itself, as a service does. Any other is left alone."""
    paths = [line[len("0::/") :] for line in membership.splitlines() if line.startswith("0::/")]
    if not paths or Cgroup(mount / paths[0]).pids() != [os.getpid()]:
        return None
    own = mount / paths[0]
    own = own.parent if own.name == AGENT_LEAF else own
    return own if own != mount and Cgroup(own).offers_cpu() else None
