"""What the pool has learned of the sizes of its claims, for the `fragmentation` policy."""

from collections import Counter, deque

import msgspec

from tallyard.model.constraints import UNCONSTRAINED, Constraints
from tallyard.model.events import Claim

WINDOW = 4096
"""How many of the latest claims are remembered."""
_SHORTEST_INTERVAL = 16
_MOST_SELECTOR_VALUES = 64
FULL_TURNOVER = 16

Shape = tuple[tuple[tuple[str, int], ...], Constraints]
"""A claim's amounts, and the labels that it insists on."""
Mix = tuple[tuple[Shape, int], ...]
"""Shapes and how often each came, the commonest first."""


class _Saved(msgspec.Struct, array_like=True):
    seen: int
    next_refresh: int
    shapes: list[Shape]
    recent: list[int]
    mix: Mix
    refreshed: int
    ended: int
    turnover: int


class ClaimSizes:
    __slots__ = ("_next_refresh", "_recent", "_refreshed", "_seen", "ended", "mix", "turnover")

    def __init__(self) -> None:
        self.mix: Mix = ()
        """What placement goes by. It is replaced, never changed, and only now and then."""
        self.turnover = 0
        """Placed claims that ended for each FULL_TURNOVER that came. It changes with the mix."""
        self.ended = 0
        """Placed claims that have ended since the mix was last replaced."""
        self._recent: deque[Shape] = deque(maxlen=WINDOW)
        self._seen = self._refreshed = 0
        self._next_refresh = _SHORTEST_INTERVAL

    def observe(self, claim: Claim, nodes: int = 0) -> None:
        """Called once for each new claim, as its event is applied, with the pool's size."""
        if claim.tier == "scavenged":
            return
        labels = _insisted_labels(claim) if claim.selector or claim.affinity else UNCONSTRAINED
        self._recent.append((claim.resources.items, labels))
        self._seen += 1
        if self._seen >= self._next_refresh:
            self.mix = tuple(Counter(self._recent).most_common())
            came = self._seen - self._refreshed
            self.turnover = FULL_TURNOVER * min(self.ended, came) // came
            self._refreshed, self.ended = self._seen, 0
            # A new mix has every node scored afresh, so a larger pool waits longer for one.
            interval = max(_SHORTEST_INTERVAL, self._seen // 2, nodes // 16)
            self._next_refresh = self._seen + min(interval, max(WINDOW, 4 * nodes))

    def save(self) -> bytes:
        numbers: dict[Shape, int] = {}
        recent = [numbers.setdefault(shape, len(numbers)) for shape in self._recent]
        saved = _Saved(
            self._seen, self._next_refresh, list(numbers), recent, self.mix,
            self._refreshed, self.ended, self.turnover,
        )  # fmt: skip
        return msgspec.msgpack.encode(saved)

    def load(self, saved: bytes) -> None:
        state = msgspec.msgpack.decode(saved, type=_Saved)
        self._seen, self._next_refresh, self.mix = state.seen, state.next_refresh, state.mix
        self._refreshed, self.ended, self.turnover = state.refreshed, state.ended, state.turnover
        self._recent = deque((state.shapes[number] for number in state.recent), maxlen=WINDOW)


def _insisted_labels(claim: Claim) -> Constraints:
    """A very long selector names single nodes, not a scarce model, and is not worth keeping."""
    selector = claim.constraints().selector
    size = sum([1 + len(values) for _, values in selector])
    for terms in claim.affinity:
        size += 1 + len(terms) + sum(1 + len(part.values) for term in terms for part in term)
    if size > _MOST_SELECTOR_VALUES:
        return UNCONSTRAINED
    return Constraints(selector=selector, affinity=claim.affinity)
