"""Runs rounds as they are given, with an engine for each pool."""

from collections.abc import Iterable, Iterator

from tallyard.engine import Engine
from tallyard.formats.events import Round
from tallyard.model.record import Record


class Pools:
    def __init__(self) -> None:
        self.engines: dict[str, Engine] = {}

    def engine(self, pool: str) -> Engine:
        if pool not in self.engines:
            self.engines[pool] = Engine(pool)
        return self.engines[pool]

    def run(self, rounds: Iterable[Round]) -> Iterator[Record]:
        for pool, time, events in rounds:
            yield self.engine(pool).round(time, events)
