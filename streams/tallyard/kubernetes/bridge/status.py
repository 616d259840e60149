"""How the bridge is doing: `/health`, `/ready` and `/metrics`."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tallyard.kubernetes.bridge.server.api import Api
from tallyard.web_guard import Guard, guarded

_OUTCOMES = ("bound", "prebind_failed", "bind_failed", "evicted", "eviction_refused")


class Census(NamedTuple):
    unbound_pods: int
    backlog: int
    pods_being_written: int


class Status(Collector):
    def __init__(self, api: Api) -> None:
        self.is_standing_by = False
        self.census: Callable[[], Census] | None = None
        """Set while this bridge is the active one."""
        self.outcomes = Counter(dict.fromkeys(_OUTCOMES, 0))
        self._api = api

    def collect(self) -> Iterator[Metric]:
        census = self.census() if self.census else Census(0, 0, 0)
        for name, about, value in (
            ("active", "1 while this bridge schedules.", self.census is not None),
            ("unbound_pods", "Its pods that have no node.", census.unbound_pods),
            ("backlog", "Objects yet to be compared with the ledger.", census.backlog),
            (
                "pods_being_written",
                "Pods with writes under way or queued.",
                census.pods_being_written,
            ),
        ):
            yield GaugeMetricFamily(f"tallyard_bridge_{name}", about, value)
        pods = CounterMetricFamily("tallyard_bridge_pods", "What was done.", labels=["outcome"])
        for outcome, count in self.outcomes.items():
            pods.add_metric([outcome], count)
        requests = CounterMetricFamily(
            "tallyard_bridge_requests", "To the API server.", labels=["method", "code"]
        )
        for (method, code), count in sorted(self._api.answers.items()):
            requests.add_metric([method, str(code)], count)
        yield from (pods, requests)


@asynccontextmanager
async def serving(status: Status, guard: Guard, port: int) -> AsyncIterator[str]:
    """Yields its URL."""
    registry = CollectorRegistry()
    registry.register(status)
    ProcessCollector(registry=registry)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready(_: web.Request) -> web.Response:
        # A standby is ready too, or a rolling update of the bridge would never go on.
        if status.census or status.is_standing_by:
            return web.Response(text="ready\n" if status.census else "standing by\n")
        return web.Response(status=503, text="not ready: reading the cluster and the journal\n")

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application()
    app.add_routes(
        [web.get("/health", health), web.get("/ready", ready), web.get("/metrics", scrape)]
    )
    async with guarded(app, guard, [port], open_paths=("/health", "/ready")) as url:
        yield url
