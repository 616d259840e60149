"""Keeps Python's cycle collector off the ledgers: millions of objects, none of them garbage."""

import asyncio
import gc
from collections.abc import Iterable

from tallyard.ledger.ledger import Ledger

_WORTH_SPARING = 10_000
"""Nodes and claims. Fewer are walked in a few milliseconds."""
_COLLECT_SECONDS = 5


def tune_collector() -> None:
    """Call it once the imports are done."""
    gc.set_threshold(50_000, 10, 100)
    gc.freeze()


def size_of(ledgers: Iterable[Ledger]) -> int:
    return sum(len(ledger.nodes) + len(ledger.claims) for ledger in ledgers)


class Collector:
    """One for a worker. A ledger has cycles, so one that is dropped needs a full collection."""

    def __init__(self) -> None:
        self._dropped = 0

    def spare(self, ledgers: Iterable[Ledger]) -> None:
        """They have just been loaded, and would be walked once for each generation."""
        if size_of(ledgers) >= _WORTH_SPARING:
            gc.freeze()

    def dropped(self, ledgers: Iterable[Ledger]) -> None:
        self._dropped += 100 + size_of(ledgers)

    async def run(self) -> None:
        """Now and then, so that one collection serves all the partitions of a rebalance."""
        while True:
            await asyncio.sleep(_COLLECT_SECONDS)
            if self._dropped >= _WORTH_SPARING:
                self._dropped = 0
                gc.unfreeze()
                gc.collect()
                gc.freeze()
