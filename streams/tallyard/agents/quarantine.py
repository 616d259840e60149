"""Keeps an error in the engine from stopping more than the event or the pool that causes it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tallyard.kafka.inputs import internal_error
from tallyard.model.record import Source

RETRY_MS = 60_000
"""A pool that is set aside is tried again after so long, and then twice as long each time."""
_MOST_DOUBLINGS = 6


class EngineFault(Exception):
    """A round raised, so its ledger is in an unknown state."""


class SetAside(NamedTuple):
    reason: str
    until: int


@dataclass
class Quarantine:
    """A failed round's events are tried again one a round, and one that fails alone is rejected.
    If a round fails with no event left to blame, its pool is set aside."""

    suspects: set[Source] = field(default_factory=set)
    culprits: dict[Source, str] = field(default_factory=dict)
    pools: dict[str, SetAside] = field(default_factory=dict)
    _failures: Counter[str] = field(default_factory=Counter)

    def blame(
        self, pool: str, sources: Sequence[Source | None], error: Exception, now: int
    ) -> None:
        known = [source for source in sources if source and source not in self.culprits]
        self.suspects.update(known)
        if len(known) == 1:
            self.culprits[known[0]] = internal_error(error)
        elif not known:
            for source in filter(None, sources):
                self.culprits.pop(source, None)
            wait = RETRY_MS << min(self._failures[pool], _MOST_DOUBLINGS)
            self.pools[pool] = SetAside(internal_error(error), now + wait)
            self._failures[pool] += 1
