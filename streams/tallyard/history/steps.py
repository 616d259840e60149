"""Everything that the journal says of one claim, or of a job's or gang's claims."""

from collections.abc import Iterable, Iterator
from typing import Any

from tallyard.formats.human import (
    brief,
    device_numbers,
    human_duration,
    human_end,
    human_outcome,
    human_time,
)
from tallyard.formats.spelling import MOST_COMPARED
from tallyard.history import views
from tallyard.history.wording import some
from tallyard.model import commands, events, notes
from tallyard.model.commands import Reject, Revoke
from tallyard.model.events import Accept, Claim, Invalid
from tallyard.model.jobs import task_name
from tallyard.model.record import Record

_OF_A_TASK = (events.Cancel, commands.Requeue, commands.JobEnd, notes.TaskReady)


class Subject:
    """A name, and the claims and jobs that it has been seen to stand for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.claims = {name}
        self._tasks: set[tuple[str, int | None]] = set()
        self.others: set[str] = set()
        """Some of the names that it is not."""
        self._release_ids: set[tuple[str, str | None, str]] = set()

    def is_repeat(self, event: object) -> bool:
        """An agent that is killed as it sends a release sends it again, with the same `id`."""
        if type(event) is not events.Release or event.id is None:
            return False
        seen = (key := (event.pool, event.sender, event.id)) in self._release_ids
        self._release_ids.add(key)
        return seen

    def learn(self, spec: Claim) -> None:
        if self.name not in (names := names_of(spec)):
            if len(self.others) < MOST_COMPARED:
                self.others.add(names[-1])
            return
        self.claims.add(spec.claim)
        if spec.job is not None:
            self._tasks |= {(spec.job.name, spec.job.index), (spec.job.name, None)}

    def is_in(self, message: object) -> bool:
        if isinstance(message, _OF_A_TASK):
            return message.job == self.name or (message.job, message.index) in self._tasks
        if type(message) is Accept:
            return any(spec.claim in self.claims for spec in message.claims)
        return getattr(message, "claim", None) in self.claims


def names_of(spec: Claim) -> list[str]:
    """All that a claim goes by, its own name first."""
    job = [task_name(spec.job.name, spec.job.index), spec.job.name] if spec.job else []
    return [spec.claim, *([spec.gang.name] if spec.gang else ()), *job]


def claim_history(records: Iterable[Record], subject: Subject) -> views.ClaimHistory:
    """A name that was used again, or in several pools, has all its lives here."""
    steps: list[views.Step] = []
    first_rounds: dict[str, int] = {}
    for record in records:
        first_rounds.setdefault(record.pool, record.seq)
        steps += steps_in(record, subject)
    steps.sort(key=lambda step: step.pool)
    pools = {step.pool for step in steps} or first_rounds
    trimmed = any(first_rounds[pool] > 1 for pool in pools)
    return views.ClaimHistory(claim=subject.name, steps=steps, trimmed=trimmed)


def steps_in(record: Record, subject: Subject) -> Iterator[views.Step]:
    """In the order in which they took effect. A rejected event appears as its `reject` alone."""
    for event in record.events:
        if type(event) is Claim:
            subject.learn(event)
    named = {position for position, event in enumerate(record.events) if subject.is_in(event)}
    events = [record.events[position] for position in sorted(named - record.not_taken())]
    events = [event for event in events if not subject.is_repeat(event)]
    decided = [
        ((command.seq, 0), command)
        for command in record.commands
        if subject.is_in(command)
        or (type(command) is Revoke and command.gainer in subject.claims)
        or (type(command) is Reject and command.event in named)
    ]
    noted = [((note.after, 1), note) for note in record.notes if subject.is_in(note)]
    in_order = [message for _, message in sorted([*decided, *noted], key=lambda pair: pair[0])]
    for message in [*(event for event in events if type(event) is not Invalid), *in_order]:
        gains = type(message) is Revoke and message.claim not in subject.claims
        what = "gains" if gains else str(message.__struct_config__.tag)
        yield views.Step(
            pool=record.pool, round=record.seq, time=record.time, what=what, message=message
        )


def detail(step: views.Step) -> str:
    message: Any = step.message
    if step.what == "gains":
        return f"{message.claim} is revoked for it on {message.node} ({message.reason})"
    match message:
        case events.Claim():
            tier = f", {message.tier}" if message.tier else ""
            return f"{brief(message.resources) or 'nothing'}; role {message.role}{tier}"
        case events.Release():
            return human_outcome(message.outcome) if message.outcome else ""
        case commands.Requeue():
            task = task_name(message.job, message.index)
            return f"{task}: restart {message.restarts}, after {message.reason}"
        case commands.JobEnd():
            return f"{task_name(message.job, message.index)} {human_end(message)}"
        case events.Cancel() | notes.TaskReady():
            return task_name(message.job, message.index)
        case events.Accept():
            return f"by {message.framework}, out of {', '.join(message.offers)}"
        case events.Ack():
            outcome = (
                "succeeded" if message.ok else f"failed: {message.reason or 'no reason given'}"
            )
            return f"{message.step} of attempt {message.attempt} {outcome}"
        case commands.Grant():
            where = ", ".join(filter(None, [message.node, device_numbers(message.devices)]))
            how = "adopted" if message.adopted else f"by {message.basis}"
            again = f", attempt {message.attempt}" if message.attempt > 1 else ""
            rank = f", rank {message.rank}" if message.job and message.rank is not None else ""
            return f"{where}; {message.tier}, {how}{again}{rank}"
        case commands.Unreserve():
            retry = f"; next try at {human_time(message.retry_at)}" if message.retry_at else ""
            return f"{message.node}: {message.reason} {message.detail}".strip() + retry
        case commands.Revoke():
            return f"{message.node}: {describe_revoke(message)}"
        case commands.Throttle():
            return f"capped at {brief(message.resources)}" if message.resources else "cap lifted"
        case commands.Pending():
            return f"{message.reason}: {message.detail}"
        case commands.Reject():
            return message.reason
        case notes.Hold():
            return f"what is freed on {message.node} is kept for it"
        case notes.DropHold():
            return "room is kept for it no longer"
        case events.Extend():
            return f"its time limit is now {human_duration(message.max_run_ms)}"
        case notes.Plan():
            where = f" on {some(message.seats)}" if message.seats else ""
            when = "not known" if message.start is None else human_time(message.start)
            return f"room is planned for it{where}; its start is {when}"
        case notes.DropPlan():
            return "room is planned for it no longer"
        case notes.Stuck():
            return "it was not released in time, and is no longer waited for"
        case notes.SetAside():
            return ", ".join(message.nodes) or "ended"
    return ""


def describe_revoke(revoke: commands.Revoke) -> str:
    gainer = f", for {revoke.gainer}" if revoke.gainer else ""
    return f"{revoke.reason}{gainer}; deadline {human_time(revoke.deadline)}"
