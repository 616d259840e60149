"""A worker's Prometheus metrics. They change once a transaction, or are read when scraped."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString

from tallyard.agents.inbox import Inbox
from tallyard.agents.metrics_pools import PoolSeries
from tallyard.agents.transactions import Outbox
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand
from tallyard.model.record import ENGINE_VERSION

STALL_CAUSES = (
    *("recovering", "commit", "long_round", "set_aside", "broker"),
    *("topic_missing", "lost_input", "open_transaction", "schemas"),
)
_MILLISECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5)
_SECONDS = (1.0, 2.5, 5.0, 10.0, 30.0, 60.0)


class OwnedPartition(Protocol):
    """What a scrape reads of a partition that this worker owns."""

    inbox: Inbox

    @property
    def unsaved_work(self) -> int: ...

    def ledgers(self) -> dict[str, Ledger]: ...

    def is_changing(self, pool: str) -> bool: ...

    def set_aside(self) -> dict[str, str]: ...


class Stall(NamedTuple):
    partition: int
    cause: str
    text: str


Terms = Callable[[], Mapping[int, OwnedPartition]]


class Metrics:
    def __init__(self, terms: Terms, stalls: Callable[[], list[Stall]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        ours: dict[str, Any] = {"namespace": "tallyard", "registry": registry}
        build = Gauge("build_info", "Always 1.", ["version", "engine"], **ours)
        build.labels(version("tallyard"), ENGINE_VERSION).set(1)
        self.doubts = Counter("doubts", "Times that memory was dropped after an error.", **ours)
        self.partitions = Gauge("partitions", "Partitions of the deployment.", **ours)
        self.assigned = Gauge("partitions_assigned", "Partitions given to this worker.", **ours)
        ready = Gauge("partitions_ready", "Those of them that are recovered.", **ours)
        ready.set_function(lambda: len(terms()))
        self._rounds = Counter("rounds", "Rounds committed.", **ours)
        self._events = Counter("events", "Events in committed rounds.", **ours)
        self._forwarded = Counter("forwarded", "Events sent on to their pool's partition.", **ours)
        text = "JSON events with no `pool` field, whose key is not `default`."
        self._keys_ignored = Counter("keys_ignored", text, **ours)
        self._snapshots = Counter("snapshots", "Snapshots committed.", **ours)
        self._round_seconds = _Durations("round", "Deciding one round.", (0.0001, 0.00025, 0.0005))
        self._commit_seconds = _Durations("commit", "One transaction.")
        self._latency = _Durations("event_to_command", "From the broker's stamp to the commit.")
        self._recovery_seconds = _Durations("recovery", "Taking a partition over.")
        self._by_partition = _PartitionSeries(terms, stalls)
        self._by_pool = PoolSeries(
            lambda: (ledger for one in terms().values() for ledger in one.ledgers().values()),
            lambda pool: any(one.is_changing(pool) for one in terms().values()),
        )
        durations = self._round_seconds, self._commit_seconds, self._latency, self._recovery_seconds
        for collector in (*durations, self._by_partition, self._by_pool):
            registry.register(collector)

    def committed(self, outbox: Outbox, seconds: float) -> None:
        self._commit_seconds.observe([seconds])
        self._forwarded.inc(outbox.forwarded)
        self._keys_ignored.inc(outbox.keys_ignored)
        if not outbox.decided:
            return
        self._rounds.inc(outbox.rounds)
        self._events.inc(outbox.events)
        now = time.time()
        commands: defaultdict[Ledger, list[AnyCommand]] = defaultdict(list)
        stamps = [m.timestamp for one in outbox.decided for m in one.messages if m is not None]
        self._latency.observe([now - ms / 1000 if ms < now * 1000 else 0 for ms in stamps])
        self._round_seconds.observe([one.seconds for one in outbox.decided])
        for one in outbox.decided:
            commands[one.ledger] += one.commands
        for ledger, given in commands.items():
            self._by_pool.count(ledger, given)

    def recovered(self, partition: int, seconds: float, snapshot_ms: int | None) -> None:
        self._recovery_seconds.observe([seconds])
        self._by_partition.saved_at[partition] = snapshot_ms and snapshot_ms / 1000

    def saved(self, partition: int) -> None:
        self._snapshots.inc()
        self._by_partition.saved_at[partition] = time.time()

    async def scrape(self) -> bytes:
        await self._by_pool.refresh()
        return generate_latest(self.registry)


class _Durations(Collector):
    """A histogram that takes many values at once; the library's takes a lock for each."""

    def __init__(self, name: str, text: str, finer: Sequence[float] = ()) -> None:
        self._name, self._text = f"tallyard_{name}_seconds", text
        self._at_most = dict.fromkeys((*finer, *_MILLISECONDS, *_SECONDS, INF), 0)
        self._sum = 0.0

    def observe(self, seconds: list[float]) -> None:
        seconds.sort()
        self._sum += sum(seconds)
        for bound in self._at_most:
            self._at_most[bound] += bisect_right(seconds, bound)

    def collect(self) -> Iterator[Metric]:
        buckets = [(floatToGoString(bound), count) for bound, count in self._at_most.items()]  # type: ignore[no-untyped-call]
        yield HistogramMetricFamily(self._name, self._text, buckets, self._sum)


class _PartitionSeries(Collector):
    _GAUGES = (
        ("input_lag_offsets", "Input that is not yet decided."),
        ("input_lag_seconds", "The age of the oldest input that is fetched and not yet decided."),
        ("snapshot_age_seconds", "The age of the newest snapshot, if there is one."),
        ("snapshot_lag_messages", "Rounds, events and commands that recovery would replay."),
    )

    def __init__(self, terms: Terms, stalls: Callable[[], list[Stall]]) -> None:
        self._terms, self._stalls = terms, stalls
        self.saved_at: dict[int, float | None] = {}

    def collect(self) -> Iterator[Metric]:
        now = time.time()
        families = offsets, seconds, age, unsaved = [
            GaugeMetricFamily(f"tallyard_{name}", text, labels=["partition"])
            for name, text in self._GAUGES
        ]
        for partition, term in self._terms().items():
            labels, oldest_ms = [str(partition)], term.inbox.oldest_ms()
            offsets.add_metric(labels, term.inbox.backlog())
            seconds.add_metric(labels, 0 if oldest_ms is None else max(0, now - oldest_ms / 1000))
            unsaved.add_metric(labels, term.unsaved_work)
            if saved_at := self.saved_at.get(partition):
                age.add_metric(labels, max(0, now - saved_at))
        yield from families
        text = "Partitions on which some pool makes no progress."
        stalled = GaugeMetricFamily("tallyard_partitions_stalled", text, labels=["cause"])
        found = [cause for _, cause in {stall[:2] for stall in self._stalls()}]
        for cause in STALL_CAUSES:
            stalled.add_metric([cause], found.count(cause))
        text = "1 while a pool gets no rounds, because its engine fails."
        aside = GaugeMetricFamily("tallyard_pool_set_aside", text, labels=["pool"])
        for pool in [pool for term in self._terms().values() for pool in term.set_aside()]:
            aside.add_metric([pool], 1)
        yield from (stalled, aside)
