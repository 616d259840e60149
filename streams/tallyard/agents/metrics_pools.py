"""The series of each pool. They live as long as its ledger, so they leave a worker with it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from heapq import nlargest
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tallyard.agents.metrics_census import Census, take_census
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand, Bind, Pending, Rescind, Revoke, Unreserve
from tallyard.model.quantities import UNIT
from tallyard.placement.devices import is_best_set

MOST_POOLS = 100
_REST, _MOST_REST_SECONDS = 50, 10.0
"""After a census, so many times its duration pass before the next, however many scrape."""

_GAUGES = {
    "nodes": ("state", "Nodes that are up."),
    "claims": ("state", "Live claims."),
    "offers": ("", "Open offers."),
    "waiting_claims": ("role", "Claims that wait."),
    "capacity": ("resource", "What the nodes have, in cores, bytes or devices."),
    "usable": ("resource", "Capacity less drained nodes and unhealthy devices."),
    "guaranteed": ("resource", "What all guarantees add up to."),
    "allocated": ("role tier resource", "Capacity that a role's own claims hold."),
    "scavenged_supply": ("resource", "Allocated but idle, and given out again. Not capacity."),
    "scavenged_allocated": ("role resource", "What claims hold of the scavenged supply."),
    "role_guarantee": ("role resource", "As set; it covers the role's children."),
    "role_limit": ("role resource", "As set; it covers the role's children."),
    "role_remembered_use": ("role resource", "Its mean use of late, as the fair order counts it."),
    "guarantee_shortfall": ("role resource", "What its guarantee would lack on an empty pool."),
    "planned_claims": ("", "Starving claims and gangs for which room is planned."),
    "windows": ("state", "Windows for maintenance and bookings."),
    "devices_stranded": ("cause resource", "Free devices that no likely claim can use."),
    "devices_unhealthy": ("resource", "Devices that are reported unhealthy."),
    "empty_nodes": ("resource", "Nodes that could give all their devices to one claim."),
    "unlisted": ("kind", "Roles and resources that have no series of their own."),
}
_WITH_REASON = frozenset({Pending, Rescind, Revoke, Unreserve})
"""A reject's reason is free text, so it cannot be a label."""
_FROM_ZERO = {
    "prebind": "",
    "bind": "",
    "offer": "",
    "throttle": "",
    "reject": "",
    "pending": "gang constraints revoking limit guarantee capacity",
    "revoke": "guarantee fairness priority drain node_lost device_failed qos time_limit",
    "unreserve": "failed timeout released",
}
"""Prometheus sees no increase in a series that first shows at 1."""


class _Pool:
    def __init__(self) -> None:
        self.commands: Counter[tuple[str, str]] = Counter()
        self.device_sets = {True: 0, False: 0}
        self.census: Census | None = None
        self.rests_until = 0.0


class PoolSeries(Collector):
    """`is_changing` tells whether a long round of a pool is running, on another thread."""

    def __init__(
        self,
        ledgers: Callable[[], Iterable[Ledger]],
        is_changing: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._ledgers, self._is_changing = ledgers, is_changing
        self._pools: WeakKeyDictionary[Ledger, _Pool] = WeakKeyDictionary()
        self._counting = asyncio.Lock()

    def count(self, ledger: Ledger, commands: list[AnyCommand]) -> None:
        pool = self._of(ledger)
        kinds: Counter[type[AnyCommand]] = Counter(map(type, commands))
        for kind, count in kinds.items():
            tag = str(kind.__struct_config__.tag)
            if kind in _WITH_REASON:
                of_kind: list[Any] = [command for command in commands if type(command) is kind]
                pool.commands.update([(tag, command.reason) for command in of_kind])
            else:
                pool.commands[tag, ""] += count
        for command in commands:
            if (
                type(command) is Bind
                and command.devices
                and (node := ledger.nodes.get(command.node))
            ):
                banks = node.room.banks
                for name, devices in command.devices.items():
                    if len(devices) > 1 and (bank := banks.get(name)) and bank.wiring:
                        score = ledger.settings.device_score
                        pool.device_sets[is_best_set(bank, devices, score)] += 1

    async def refresh(self) -> None:
        """Call it before collecting. A pool that has had no round is not counted again."""
        async with self._counting:
            for ledger in self._listed():
                pool, began = self._of(ledger), time.monotonic()
                unchanged = pool.census is not None and pool.census.round_seq == ledger.round_seq
                if not (unchanged or began < pool.rests_until or self._is_changing(ledger.pool)):
                    # A long round may begin meanwhile, and change what is being counted.
                    with suppress(RuntimeError, LookupError):
                        pool.census = await take_census(ledger)
                    rest = _REST * (time.monotonic() - began)
                    pool.rests_until = began + min(rest, _MOST_REST_SECONDS)

    def collect(self) -> Iterator[Metric]:
        pools = {ledger.pool: self._of(ledger) for ledger in self._listed()}
        owned = sum(1 for _ in self._ledgers())
        text = f"Pools of this worker; the largest {MOST_POOLS} have series."
        yield GaugeMetricFamily("tallyard_pools", text, owned)
        yield from _counters(pools)
        counted = {name: pool.census for name, pool in pools.items() if pool.census}
        yield from _gauges(counted)
        yield from _ages(counted, time.time() * 1000)

    def _listed(self) -> list[Ledger]:
        present = (ledger for ledger in self._ledgers() if not ledger.gone)
        return nlargest(MOST_POOLS, present, lambda x: (len(x.nodes), len(x.claims)))

    def _of(self, ledger: Ledger) -> _Pool:
        if (pool := self._pools.get(ledger)) is None:
            pool = self._pools[ledger] = _Pool()
        return pool


def _counters(pools: dict[str, _Pool]) -> Iterator[Metric]:
    commands = CounterMetricFamily("tallyard_commands", "Commands committed.")
    text = "Binds of several linked devices, by whether an empty node has a better set."
    sets = CounterMetricFamily("tallyard_device_sets", text, labels=["pool", "quality"])
    zeros = {(tag, one): 0 for tag, reasons in _FROM_ZERO.items() for one in reasons.split(" ")}
    for name, pool in pools.items():
        for (tag, reason), count in (zeros | pool.commands).items():
            labels = {"pool": name, "type": tag} | ({"reason": reason} if reason else {})
            commands.add_sample("tallyard_commands_total", labels, count)
        for is_best, count in pool.device_sets.items():
            sets.add_metric([name, "best" if is_best else "weaker"], count)
    yield from (commands, sets)


def _gauges(pools: dict[str, Census]) -> Iterator[Metric]:
    for gauge, (labels, text) in _GAUGES.items():
        family = GaugeMetricFamily(f"tallyard_{gauge}", text, labels=["pool", *labels.split()])
        for name, census in pools.items():
            for values, thousandths in census.thousandths[gauge].items():
                family.add_metric([name, *values], thousandths / UNIT)
        yield family


def _ages(pools: dict[str, Census], now_ms: float) -> Iterator[Metric]:
    text = "The age of the oldest claim that waits."
    oldest = GaugeMetricFamily("tallyard_waiting_oldest_seconds", text, labels=["pool", "role"])
    text = "Revoked claims that are past their deadline, and not released."
    overdue = GaugeMetricFamily("tallyard_revocations_overdue", text, labels=["pool"])
    for name, census in pools.items():
        for (role,) in census.thousandths["waiting_claims"]:
            oldest.add_metric([name, role], max(0, now_ms - census.oldest.get(role, now_ms)) / 1000)
        overdue.add_metric([name], sum(deadline < now_ms for deadline in census.deadlines))
    yield from (oldest, overdue)
