"""What the journal says of one job, without a ledger."""

from dataclasses import dataclass

from tallyard.model.commands import AnyCommand, Bind, JobEnd, Pending, Reject, Requeue
from tallyard.model.events import Ack, Claim, JournalEvent, Release
from tallyard.model.jobs import Files, Outcome, task_name
from tallyard.model.record import Record

_NOT_STARTED, _SIGNALLED = 127, 128


@dataclass
class MemberRun:
    """One member, in one attempt."""

    bind: Bind
    files: Files | None = None
    outcome: Outcome | None = None
    is_over: bool = False

    @property
    def index(self) -> int | None:
        return self.bind.job.index if self.bind.job else None

    @property
    def label(self) -> str:
        parts = (("task", self.index), ("rank", self.bind.rank))
        return " ".join(f"{word} {number}" for word, number in parts if number is not None)


class Story:
    """Of the job, array task, gang or member with this name. With a `submission`, of that
    job alone; without, of the latest."""

    def __init__(self, name: str, submission: str | None = None) -> None:
        self.name, self._submission = name, submission
        self.other_names: set[str] = set()
        self._begin(None)

    def _begin(self, first: Claim | None) -> None:
        self.first = first
        self.claims: set[str] = set()
        self.rejects: list[Reject] = []
        self.runs: dict[tuple[str, int], MemberRun] = {}
        """By claim and attempt."""
        self.pending: Pending | None = None
        self.requeues: list[Requeue] = []
        self.end: JobEnd | None = None
        self._open: dict[int | None, list[MemberRun]] = {}

    @property
    def is_whole(self) -> bool:
        """Whether all its claims have been seen."""
        if self.first is None or self.first.job is None:
            return False
        if self._is_of_part and self.name == self.first.claim:
            return True
        tasks = self.first.job.tasks if self.first.job.name == self.name else 1
        return len(self.claims) >= tasks * (self.first.gang.size if self.first.gang else 1)

    @property
    def _is_of_part(self) -> bool:
        """Whether the name is a member's or a gang's, and not also its job's or task's."""
        first = self.first
        assert first and first.job
        return self.name not in (first.job.name, task_name(first.job.name, first.job.index))

    def follow(self, record: Record) -> None:
        rejects = {command.event: command for command in record.commands if type(command) is Reject}
        repeats = set(record.repeats)
        for position, event in enumerate(record.events):
            # Once its first claim is in the journal, any sender can read a submission's ids.
            is_others = self._submission and self.first and event.sender != self.first.sender
            if position in repeats or (is_others and event.sender):
                continue
            if position not in rejects:
                self._note_event(event)
            elif self._submission and (event.id or "").startswith(self._submission):
                self.rejects.append(rejects[position])
        if self.first is not None and self.end is None:
            for command in record.commands:
                self._note_command(command)

    def _note_event(self, event: JournalEvent) -> None:
        if type(event) is Claim and event.job is not None:
            job = event.job
            gang = event.gang and event.gang.name
            if self.name not in (job.name, task_name(job.name, job.index), gang, event.claim):
                self.other_names.add(job.name)
            elif self._submission in (None, job.submission):
                before = self.first and self.first.job
                is_repeat = before and job.submission and before.submission == job.submission
                if before is None or (self.end and not is_repeat):
                    self._begin(event)
                self.claims.add(event.claim)
        elif type(event) is Ack and (run := self.runs.get((event.claim, event.attempt))):
            run.files = run.files or event.files
        elif type(event) is Release and event.outcome is not None:
            run = self.runs.get((event.claim, event.attempt or 0))
            if run and run.outcome is None:
                run.outcome, run.is_over = event.outcome, True
                run.files = event.outcome.files or run.files

    def _note_command(self, command: AnyCommand) -> None:
        assert self.first and self.first.job
        if type(command) is Bind and command.claim in self.claims:
            run = self.runs[command.claim, command.attempt] = MemberRun(command)
            self._open.setdefault(run.index, []).append(run)
        elif type(command) is Pending and command.claim in self.claims:
            self.pending = self.pending or command
        elif isinstance(command, Requeue | JobEnd) and command.job == self.first.job.name:
            for run in self._open.pop(command.index, ()):
                run.is_over = True
            is_ours = task_name(command.job, command.index) == self.name or (
                self._is_of_part and command.index == self.first.job.index
            )
            if isinstance(command, JobEnd):
                self.end = command if is_ours else self.end
            elif is_ours or command.job == self.name:
                self.requeues.append(command)


def exit_status(end: JobEnd) -> int:
    """As a shell gives it. It is 0 only if the job succeeded."""
    if end.state in ("succeeded", "not_started"):
        return 0 if end.state == "succeeded" else _NOT_STARTED
    return _SIGNALLED + end.signal if end.signal else end.status or 1
