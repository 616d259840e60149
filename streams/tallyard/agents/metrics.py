"""A worker's Prometheus metrics. They change once a transaction, never once an event."""

from typing import Any, cast

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from tallyard.agents.transactions import Outbox


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "tallyard", "registry": self.registry}
        self.rounds = Counter("rounds", "Rounds committed.", **ours)
        self.events = Counter("events", "Events in committed rounds.", **ours)
        self.commands = Counter("commands", "Commands committed.", ["type"], **ours)
        self.forwarded = Counter("forwarded", "Events passed on to their pool's partition.", **ours)
        self.snapshots = Counter("snapshots", "Snapshots committed.", **ours)
        self.doubts = Counter("doubts", "Times that memory was dropped after an error.", **ours)
        self.commit_seconds = Histogram("commit_seconds", "A transaction's duration.", **ours)
        self.recovery_seconds = Histogram("recovery_seconds", "A take-over's duration.", **ours)
        self.assigned = Gauge("partitions_assigned", "Partitions given to this worker.", **ours)
        self.ready = Gauge("partitions_ready", "Those of them that are recovered.", **ours)
        self.backlog = Gauge("input_backlog", "Input offsets that are not yet decided.", **ours)

    def committed(self, outbox: Outbox, seconds: float) -> None:
        self.commit_seconds.observe(seconds)
        self.rounds.inc(outbox.rounds)
        self.events.inc(outbox.events)
        self.forwarded.inc(outbox.forwarded)
        for kind, count in outbox.commands.items():
            self.commands.labels(cast(Any, kind).__struct_config__.tag).inc(count)
