"""The processes of one bound claim."""

import signal
import subprocess
import time
from pathlib import Path

from tallyard.reporter import processes
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.pacer import Pacer
from tallyard.reporter.processes import Census, Identity, send_signal, status_of, statuses
from tallyard.reporter.store import RunRecord


class Run:
    def __init__(
        self, record: RunRecord, census: Census, child: subprocess.Popen[bytes] | None = None
    ) -> None:
        self.record, self._census, self._child = record, census, child
        self.ended = record.boot != processes.boot_id()
        self._cgroup = Cgroup(Path(record.cgroup)) if record.cgroup else None
        self._pacer: Pacer | None = None
        self._paused = False
        if not self.ended and statuses([record.process]):
            census.enter(record.process, record.id)

    @property
    def paced(self) -> bool:
        return self._pacer is not None

    @property
    def exit_status(self) -> int | None:
        """Only the agent that started it can know."""
        return self._child.poll() if self._child else None

    def members(self) -> set[Identity]:
        confined = filter(None, map(status_of, self._cgroup.pids() if self._cgroup else ()))
        return {*self._census.members(self.record.id), *(each.identity for each in confined)}

    def cpu_seconds(self) -> float:
        counted = self._cgroup.cpu_seconds() if self._cgroup else None
        if counted is not None:
            return counted
        return sum(status.cpu_seconds for status in statuses(self.members()))

    def memory_bytes(self) -> int:
        counted = self._cgroup.memory_bytes() if self._cgroup else None
        return processes.memory_bytes(self.members()) if counted is None else counted

    def apply_cap(self) -> None:
        self.resume()
        cap, self._pacer = self.record.cap, None
        if not (self._cgroup and self._cgroup.cap(cap)) and cap is not None:
            self._pacer = Pacer(cap, time.monotonic(), self.cpu_seconds())

    def resume(self, unasked: bool = False) -> None:
        """With `unasked`, even if it was an earlier agent that paused it."""
        if self._paused or unasked:
            self._paused = False
            send_signal(self.members(), signal.SIGCONT)

    def terminate(self) -> None:
        self._census.refresh()
        send_signal(self.members(), signal.SIGTERM)

    def tend(self) -> None:
        """Called many times a second, until `ended`."""
        kill_at = self.record.kill_at
        leads = any(status.alive for status in statuses([self.record.process]))
        overdue = kill_at is not None and time.time() >= kill_at
        if leads and not overdue:
            self._pace()
        elif not self._any_alive():
            self.ended = True
            if self._cgroup:
                self._cgroup.remove()
        elif overdue or kill_at is None:
            # What a finished command leaves behind would use resources that are about to be free.
            if self._cgroup:
                self._cgroup.kill()
            send_signal(self.members(), signal.SIGKILL)

    def _any_alive(self) -> bool:
        def known_alive() -> bool:
            return any(status.alive for status in statuses(self.members()))

        if not known_alive():
            self._census.refresh()
        return known_alive()

    def _pace(self) -> None:
        if self._pacer is None:
            return
        if self._pacer.may_run(time.monotonic(), self.cpu_seconds()):
            self.resume()
        else:
            self._paused = True
            send_signal(self.members(), signal.SIGSTOP)
