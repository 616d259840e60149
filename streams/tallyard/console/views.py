"""The answers that only the console gives; the others are in `history.views`.

Amounts are in base units. Fields may be added; none is taken away.
"""

from typing import Literal

from msgspec import Raw

from tallyard.history.ended_jobs import EndedRow
from tallyard.history.views import AsOf, ClaimRow, ClaimView, Step, View
from tallyard.model.events import Window
from tallyard.model.jobs import EndState
from tallyard.model.resources import Measures, Resources
from tallyard.model.values import Tier

CellState = Literal["free", "bound", "prebind", "revoked", "held", "taken", "failed"]
Away = Literal["brokers", "workers"]
MatchKind = Literal["node", "claim", "role", "label"]
JobsState = Literal["running", "waiting", EndState]


class Mark(View, frozen=True, kw_only=True):
    round: int
    time: int


class Span(View, frozen=True, kw_only=True):
    """A pool's latest round, and the rounds that can be gone back to."""

    pool: str
    now: Mark
    first: Mark
    last: Mark


class Status(View, frozen=True, kw_only=True):
    source: str
    follows: bool
    """Whether more rounds may come."""
    caught_up: bool
    rounds_read: int
    fault: str | None
    away: Away | None
    workers: int | None
    """None for files, and if the workers' group cannot be seen."""
    clock: int | None
    read_at: int | None
    """The last time by `clock` at which the console had all of the journal."""
    pools: list[Span]


class Sample(AsOf, frozen=True, kw_only=True):
    """A pool's totals after one round."""

    nodes: int
    placed: int
    waiting: int
    revoked: int
    capacity: Measures
    firm: Measures
    lent: Measures
    scavenged: Measures


class Use(View, frozen=True, kw_only=True):
    pool: str
    samples: list[Sample]


class Cells(View, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Neighbouring devices that look alike. A shared one goes by its largest holder."""

    count: int
    state: CellState
    role: str | None = None
    tier: Tier | None = None
    load: float = 1
    """The part that is in this state."""


class MapNode(View, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    node: str
    claims: int
    devices: dict[str, list[Cells]]
    cpu: list[Cells] | None = None
    """For a node with no device: the parts of its CPU that are held."""
    drained: bool = False
    set_aside: bool = False


class NodeMap(AsOf, frozen=True, kw_only=True):
    total: int
    matching: int
    matched: Literal["label", "name"] | None
    """What the text was found as."""
    nodes: list[Raw]
    """Each a `MapNode`."""


class Claims(AsOf, frozen=True, kw_only=True):
    matching: int
    by_user: dict[str, int]
    """Of the claims that match, whatever user was asked for."""
    claims: list[ClaimRow]


class UserJobs(View, frozen=True, kw_only=True):
    user: str | None
    jobs: dict[JobsState, int]


class LiveJob(View, frozen=True, kw_only=True):
    job: str
    user: str | None
    role: str
    state: JobsState
    members: int
    resources: Resources
    """Of each member."""
    nodes: list[str]
    since: int
    """When its oldest member that runs was placed, or else when it began to wait."""
    restarts: int
    tasks: dict[JobsState, int] | None
    """Of an array."""


class EndedJob(EndedRow, frozen=True, kw_only=True):
    tasks: int = 0
    """How many of an array's tasks have a row."""


class JobList(AsOf, frozen=True, kw_only=True):
    users: int
    by_user: list[UserJobs]
    """Those with the most jobs, whatever user and state were asked for."""
    live_matching: int
    live: list[LiveJob]
    ended_matching: int
    ended: list[EndedJob]


class Waiter(View, frozen=True, kw_only=True):
    claim: ClaimRow
    reason: str
    detail: str


class Waiting(AsOf, frozen=True, kw_only=True):
    total: int
    matching: int
    by_role: dict[str, int]
    claims: list[Waiter]


class Coming(View, frozen=True, kw_only=True):
    """A claim's expected start or end."""

    claim: ClaimRow
    time: int | None
    basis: Literal["plan", "forecast", "limit", "history", "revoked"]
    nodes: tuple[str, ...] = ()
    """Those of a plan."""


class Outlook(AsOf, frozen=True, kw_only=True):
    until: int
    windows: list[Window]
    plans: list[Coming]
    starts: list[Coming]
    """The first of the `starting` claims that have no plan and are expected to start by then."""
    ends: list[Coming]
    starting: int
    last_start: int | None
    """Of those claims."""
    waiting: int
    ending: int
    endless: int
    """Placed claims with no expected end."""
    placed: int


class ToldStep(Step, frozen=True, kw_only=True):
    says: str
    """The message in words."""


class Steps(AsOf, frozen=True, kw_only=True):
    steps: list[ToldStep]


class ClaimPage(Steps, frozen=True, kw_only=True):
    claim: str
    live: ClaimView | None
    """None once it has ended, and if it was rejected."""
    trimmed: bool
    """Earlier steps may be missing."""


class Match(View, frozen=True, kw_only=True):
    pool: str
    kind: MatchKind
    name: str
    detail: str


class Matches(View, frozen=True, kw_only=True):
    matches: list[Match]
    totals: dict[MatchKind, int]
    """How many there are of each kind, shown or not."""
