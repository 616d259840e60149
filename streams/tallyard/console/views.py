"""The answers that only the console gives; the others are in `history.views`.

Amounts are in base units. Fields may be added; none is taken away.
"""

from typing import Literal

from tallyard.history.views import AsOf, ClaimRow, ClaimView, Step, View
from tallyard.model.resources import Measures
from tallyard.model.values import Tier

CellState = Literal["free", "bound", "prebind", "revoked", "held", "taken", "failed"]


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
    nodes: list[MapNode]


class Waiter(View, frozen=True, kw_only=True):
    claim: ClaimRow
    reason: str
    detail: str


class Waiting(AsOf, frozen=True, kw_only=True):
    total: int
    matching: int
    by_role: dict[str, int]
    claims: list[Waiter]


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
    kind: Literal["node", "claim", "role", "label"]
    name: str
    detail: str


class Matches(View, frozen=True, kw_only=True):
    matches: list[Match]
