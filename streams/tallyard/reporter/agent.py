"""The agent's loops: report, follow commands, tend runs and release them."""

import asyncio
import logging
import signal
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tallyard.client import Client, Connection, KafkaUnavailable
from tallyard.model.events import DeviceHealth, InputEvent, NodeUp, Usage
from tallyard.model.values import excerpt
from tallyard.reporter.cgroups import choose_cgroup
from tallyard.reporter.devices import Detector
from tallyard.reporter.follower import Follower
from tallyard.reporter.loops import through_outages, until_one_fails
from tallyard.reporter.machine import Machine
from tallyard.reporter.meter import Meter
from tallyard.reporter.store import Store, file_name
from tallyard.reporter.supervisor import Supervisor

log = logging.getLogger(__name__)

ANNOUNCE_EVERY = 20
"""In reports. A pool forgets a silent node without a word, so the node repeats itself."""


@dataclass(frozen=True)
class AgentSettings:
    state_dir: Path
    interval_s: float = 15
    run: bool = False
    cgroup: str = "auto"
    claims_only: bool = False
    as_sender: bool = False


async def serve(kafka: Connection, machine: Machine, settings: AgentSettings) -> None:
    """Until SIGTERM or SIGINT. The runs go on, and the next agent finds them."""
    agent = asyncio.ensure_future(run_agent(kafka, machine, settings))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, agent.cancel)
    with suppress(asyncio.CancelledError):
        await agent


async def run_agent(kafka: Connection, machine: Machine, settings: AgentSettings) -> None:
    machine.describe(None)
    own = "+".join(map(file_name, (kafka.prefix, machine.pool, machine.name)))
    with closing(Store(settings.state_dir / own)) as store:
        cgroup = choose_cgroup(settings.cgroup) if settings.run else None
        if settings.run:
            how = f"cgroups in {cgroup.path}" if cgroup and cgroup.offers_cpu() else "pausing"
            log.info("CPU is capped by %s; output is in %s", how, store.directory / "work")
        supervisor = Supervisor(store, cgroup, settings.as_sender)
        async with Client(kafka) as client:
            agent = _Agent(client, machine, settings, store, supervisor)
            await until_one_fails(supervisor.tend(), agent.run())


class _Agent:
    def __init__(
        self,
        client: Client,
        machine: Machine,
        settings: AgentSettings,
        store: Store,
        supervisor: Supervisor,
    ) -> None:
        self._client, self._machine, self._settings = client, machine, settings
        self._store, self._supervisor = store, supervisor
        self._follower = Follower(client, machine, store, supervisor, settings.run)
        self._detector, self._meter = Detector(*store.cards()), Meter(settings.claims_only)
        self._spec: NodeUp | None = None
        self._unhealthy: set[int] | None = None
        self._troubles: dict[str, str] = {}
        self._doubt: str | None = None
        self._reports, self._heard = 0, time.time()

    async def run(self) -> None:
        follower, supervisor = self._follower, self._supervisor
        await self._look_at_devices()
        loops = [self._report, self._watch_devices]
        if self._settings.run or supervisor.runs:
            # The place comes first, or a bind that answers `node_up` could be missed.
            await follower.find_place()
            loops.append(follower.follow)
        await self._client.send(*self._news())
        if not self._doubt:
            log.info("node %s is ready", excerpt(self._machine.name))
        await until_one_fails(*map(through_outages, loops))

    async def _watch_devices(self) -> None:
        """Apart from reporting, so that a tool that hangs does not make the node seem dead."""
        while True:
            await asyncio.sleep(self._settings.interval_s)
            await self._look_at_devices()

    async def _look_at_devices(self) -> None:
        found = await asyncio.to_thread(self._detector.look)
        troubles, doubt = self._detector.troubles, self._machine.doubt(self._detector, found)
        if doubt and doubt != self._doubt:
            log.error("%s. Until then the node is not announced", doubt)
        for resource, trouble in troubles.items():
            if not doubt and trouble != self._troubles.get(resource):
                log.warning("%s; the node keeps the devices that it had", trouble)
        for resource in self._troubles.keys() - troubles.keys():
            log.info("the tool for %s answers again", resource)
        if found and found != self._supervisor.devices:
            with suppress(OSError):  # A full disk must not keep a failure from being reported.
                self._store.save_cards(found)
        if self._doubt and not doubt:
            self._spec = None
        self._supervisor.devices, self._troubles, self._doubt = found, troubles, doubt

    async def _report(self) -> None:
        machine, supervisor, interval = self._machine, self._supervisor, self._settings.interval_s
        while True:
            await asyncio.sleep(interval)
            self._reports += 1
            was_silent = time.time() - self._heard > 2 * interval
            if was_silent or self._follower.lost.is_set() or not self._reports % ANNOUNCE_EVERY:
                self._follower.lost.clear()
                self._spec = None
            news = self._news()
            assert self._spec
            if runs := supervisor.live():
                supervisor.census.refresh()
            capacity = self._spec.resources.amounts
            claims, system = await asyncio.to_thread(self._meter.read, runs, capacity)
            now = time.time_ns() // 1_000_000
            usage = Usage(
                pool=machine.pool, node=machine.name, time=now, claims=claims, system=system
            )
            try:
                await self._client.send(*news, usage)
            except KafkaUnavailable:
                self._spec = self._unhealthy = None
                raise
            if time.time() - self._heard > 2 * interval and not news:
                self._spec = None
            self._heard = time.time()

    def _news(self) -> list[InputEvent]:
        """What the pool has not been told of the node and its devices."""
        devices = self._supervisor.devices
        spec, before = self._machine.describe(devices), self._unhealthy
        announce, self._spec = spec != self._spec and not self._doubt, spec
        news: list[InputEvent] = [replace(spec, keep_drain=True)] if announce else []
        if devices:
            self._unhealthy = {n for n, card in enumerate(devices.cards) if not card.healthy}
            changed = set(range(len(devices.cards))) if before is None else before ^ self._unhealthy
            news += [
                DeviceHealth(
                    pool=spec.pool,
                    node=spec.node,
                    resource=devices.resource,
                    device=number,
                    healthy=number not in self._unhealthy,
                    detected=True,
                )
                for number in sorted(changed | self._unhealthy if announce else changed)
            ]
        return news
