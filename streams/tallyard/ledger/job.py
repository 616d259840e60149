"""A live job, and what is known of how each of its tasks is ending."""

from msgspec.structs import replace

from tallyard.model.events import Claim
from tallyard.model.jobs import EndState, Job, Outcome
from tallyard.model.values import Value

ENDED_JOBS_KEPT = 10_000
INTERRUPTED: tuple[EndState, ...] = ("revoked", "node_lost")
"""The ends that are no fault of the job's, after which it is queued again."""


class Ending(Value, frozen=True, kw_only=True):
    state: EndState
    member: str | None = None
    status: int | None = None
    signal: int | None = None
    detail: str = ""


class EndedMember(Value, frozen=True, kw_only=True):
    """What it takes to queue a claim again in its old place."""

    spec: Claim
    arrival: int
    since: int
    attempt: int
    limit_ms: int | None = None
    failed_nodes: tuple[str, ...] = ()


class EndedJob(Value, frozen=True, kw_only=True):
    state: EndState
    submission: str | None = None


class JobState:
    __slots__ = ("awaited", "done", "ending", "first", "held", "spec", "stop", "tasks")

    def __init__(self, first: Claim) -> None:
        assert first.job is not None
        self.first = first
        self.spec: Job = first.job
        self.tasks: dict[int | None, Task] = {}
        self.held: dict[int | None, Task] = {}
        """The tasks that may not be placed yet, in order of arrival."""
        self.done: dict[int | None, EndState] = {}
        self.awaited: dict[str, None] = {}
        """The jobs in `after` that have not ended."""
        self.ending: Ending | None = None
        """That of its first task that did not succeed."""
        self.stop: Ending | None = None
        """Set when all of it must end: it is cancelled, or a job before it has failed."""


class Task:
    """One claim or gang of a job. It ends, or is queued again, once no member is placed."""

    __slots__ = (
        "cut_short", "ended", "ending", "index", "job", "live", "restarts", "sent_again",
    )  # fmt: skip

    def __init__(self, job: JobState, index: int | None) -> None:
        self.job = job
        self.index = index
        self.live: dict[str, None] = {}
        self.ended: dict[str, EndedMember] = {}
        self.restarts = 0
        self.ending: Ending | None = None
        """What went wrong in this run."""
        self.cut_short = False
        """Whether a member ended other than by finishing its work."""
        self.sent_again = False

    @property
    def held(self) -> bool:
        return self.index in self.job.held

    def end_as(self, ending: Ending) -> None:
        """The first cause counts, but a cancel prevents a restart, and a lost node is the likely
        reason for another member's crash."""
        before = self.ending and self.ending.state
        if (
            before is None
            or (ending.state == "cancelled" and before in INTERRUPTED)
            or (ending.state == "node_lost" and before == "failed")
        ):
            self.ending = ending
        if ending.state == "cancelled":
            self.sent_again = False

    def note_revoke(self, member: str, reason: str) -> None:
        if self.ending is None:
            if reason == "time_limit":
                self.ending = Ending(state="time_limit")
            elif reason == "node_lost":
                self.ending = Ending(state="node_lost", member=member)
            else:
                self.ending = Ending(state="revoked", detail=reason)

    def note_outcome(self, member: str, outcome: Outcome, was_revoked: bool) -> None:
        self.cut_short |= outcome.failed or (was_revoked and not outcome.finished)
        exit = Ending(
            state="failed" if outcome.started else "not_started",
            member=member,
            status=outcome.status,
            signal=outcome.signal,
            detail=outcome.detail,
        )
        is_alone = len(self.live) + len(self.ended) == 1
        if outcome.lost:
            self.end_as(replace(exit, state="node_lost"))
        elif self.ending is None:
            self.ending = exit if outcome.failed else None
        elif self.ending.state == "revoked" and is_alone and outcome.failed and outcome.finished:
            self.ending = exit  # It had crashed before it heard of the revoke.
        elif self.ending.member is None:
            self.ending = replace(exit, state=self.ending.state, detail=self.ending.detail)
