"""The processes of one bound claim."""

import signal
import time
from pathlib import Path

from tallyard.model.jobs import Files, Outcome
from tallyard.reporter import processes
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.outcomes import files_in, outcome_of, read_reports
from tallyard.reporter.pacer import Pacer
from tallyard.reporter.processes import Census, Identity, send_signal, status_of, statuses
from tallyard.reporter.store import RunRecord

_LAST_REPORT_S = 5.0
"""How long after the deadline a shepherd may take to report, before it is killed too."""


class Run:
    def __init__(self, record: RunRecord, census: Census, reports: Path) -> None:
        self.record, self._census, self._reports = record, census, reports
        self.ended = self._rebooted = record.boot != processes.boot_id()
        self._shepherd = {record.process} if record.attempt is not None else set()
        self._cgroup = Cgroup(Path(record.cgroup)) if record.cgroup else None
        self._pacer: Pacer | None = None
        self._paused = self._owed_sigterm = self._out_of_memory = False
        if not self.ended and statuses([record.process]):
            census.enter(record.process, record.id)

    @property
    def paced(self) -> bool:
        return self._pacer is not None

    def files(self) -> Files | None:
        """None until its command has started."""
        return files_in(read_reports(self._reports))

    def outcome(self) -> Outcome | None:
        """Once it has ended."""
        if not self._shepherd:
            return None
        return outcome_of(read_reports(self._reports), self._rebooted, self._out_of_memory)

    def leads(self) -> bool:
        """Whether its first process is alive."""
        return any(status.alive for status in statuses([self.record.process]))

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
        """If the command is only just starting, `tend` sends the signal once it is there."""
        self._census.refresh()
        commands = self.members() - self._shepherd
        self._owed_sigterm = not commands
        if commands:
            # Parents first, or a script could see its child end, and exit before its trap runs.
            # A shepherd only notes the signal.
            oldest_first = sorted(commands, key=lambda process: (process.started, process.pid))
            send_signal([*self._shepherd, *oldest_first], signal.SIGTERM)

    def tend(self, leads: bool) -> None:
        """Called many times a second, until `ended`. The census must be later than `leads`."""
        kill_at = self.record.kill_at
        overdue_s = -1 if kill_at is None else time.time() - kill_at
        if leads and self._owed_sigterm:
            self.terminate()
        if leads and overdue_s < 0:
            self._pace()
        elif leads and self._shepherd and overdue_s < _LAST_REPORT_S:
            self._census.refresh()
            send_signal(self.members() - self._shepherd, signal.SIGKILL)
        elif not leads and not any(status.alive for status in statuses(self.members())):
            self.ended = True
            if self._cgroup:
                self._out_of_memory = self._cgroup.ran_out_of_memory()
                self._cgroup.remove()
        elif overdue_s >= 0 or kill_at is None:
            # What a finished command leaves behind would use resources that are about to be free.
            if self._cgroup:
                self._cgroup.kill()
            send_signal(self.members(), signal.SIGKILL)

    def _pace(self) -> None:
        if self._pacer is None:
            return
        if self._pacer.may_run(time.monotonic(), self.cpu_seconds()):
            self.resume()
        else:
            self._paused = True
            send_signal(self.members(), signal.SIGSTOP)
