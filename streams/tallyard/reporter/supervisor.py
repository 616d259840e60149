"""Starts, caps and stops this node's runs. It needs no Kafka, so an outage delays no deadline."""

import asyncio
import logging
import time

from tallyard.client import Attempt, StepFailed, Steps
from tallyard.model.commands import Grant
from tallyard.model.ports import port_mask
from tallyard.model.values import excerpt
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.devices import Devices
from tallyard.reporter.launch import find_program, launch
from tallyard.reporter.processes import Census
from tallyard.reporter.run import Run
from tallyard.reporter.store import Store

log = logging.getLogger(__name__)

TICK_S, QUIET_TICK_S = 0.05, 0.25
_CENSUS_EVERY_S = 1.0
_DYING_S = 10.0


class Supervisor(Steps):
    def __init__(self, store: Store, cgroup: Cgroup | None) -> None:
        self._store, self._cgroup = store, cgroup
        self.devices: Devices | None = None
        self.census = Census()
        self.runs = [Run(record, self.census) for record in store.runs()]
        self.census.refresh()
        for run in self.live():
            log.info("found %s again", excerpt(run.record.claim))
            run.resume(unasked=True)
            run.apply_cap()

    def live(self) -> list[Run]:
        return [run for run in self.runs if not run.ended]

    def holder(self, claim: str, before: int) -> Run | None:
        """The run that a command with this claim and `seq` is about."""
        held = (run for run in self.runs if run.record.held and run.record.seq < before)
        return next((run for run in held if run.record.claim == claim), None)

    async def prebind(self, attempt: Attempt) -> None:
        assert attempt.grant
        find_program(attempt.grant)

    async def bind(self, attempt: Attempt) -> None:
        grant = attempt.grant
        assert grant
        if any((run.record.seq, run.record.claim) == (grant.seq, grant.claim) for run in self.runs):
            return
        try:
            await self._make_way(grant)
            record, child = launch(grant, self._store, self._cgroup, self.devices)
        except StepFailed as failure:
            log.warning("%s did not start: %s", excerpt(grant.claim), failure)
            raise
        self.runs.append(Run(record, self.census, child))
        log.info("started %s as process %d", excerpt(grant.claim), child.pid)

    def cap(self, run: Run, cpu: int | None) -> None:
        if run.record.kill_at is None and not run.ended:
            run.record.cap = cpu
            self._save(run)
            run.apply_cap()

    def stop(self, run: Run, grace_s: float, held: bool) -> None:
        """A second call can only bring the end nearer."""
        record, kill_at = run.record, time.time() + grace_s
        if record.kill_at is None and not run.ended:
            log.info("stopping %s within %g s", excerpt(record.claim), grace_s)
            run.terminate()
            record.cap = None  # Throttled to nothing, it could not even save its work.
            run.apply_cap()
        record.kill_at, record.held = min(record.kill_at or kill_at, kill_at), held
        self._save(run)

    def renumber(self) -> None:
        """The pool counts its commands from 1 again, so every run is older than any of them."""
        for run in self.runs:
            run.record.seq = 0
            self._save(run)

    def forget(self, run: Run) -> None:
        self._store.drop(run.record)
        self.runs.remove(run)

    async def tend(self) -> None:
        counted = time.monotonic()
        try:
            while True:
                busy = any(run.paced or run.record.kill_at for run in self.live())
                if busy and time.monotonic() - counted >= _CENSUS_EVERY_S:
                    self.census.refresh()
                    counted = time.monotonic()
                for run in self.live():
                    run.tend()
                    if run.ended:
                        log.info("%s ended%s", excerpt(run.record.claim), _how(run.exit_status))
                await asyncio.sleep(TICK_S if busy else QUIET_TICK_S)
        finally:
            for run in self.live():
                run.resume()

    async def _make_way(self, grant: Grant) -> None:
        """A run whose ports or devices are given to another has been released by someone else."""
        in_the_way = [run for run in self.live() if _clashes(run, grant)]
        for run in in_the_way:
            self.stop(run, 0, held=False)
        deadline = time.monotonic() + _DYING_S
        while survivors := [run.record.claim for run in in_the_way if not run.ended]:
            if time.monotonic() > deadline:
                raise StepFailed(f"{excerpt(survivors[0])} was killed, but still has its resources")
            await asyncio.sleep(TICK_S)

    def _save(self, run: Run) -> None:
        try:
            self._store.save(run.record)
        except OSError as error:  # A full disk must not keep a claim from being stopped.
            log.warning("a restart would forget the last change to a run: %s", error)


def _clashes(run: Run, grant: Grant) -> bool:
    record, given = run.record, grant.devices or {}
    return (
        record.claim == grant.claim
        or bool(port_mask(record.ports) & grant.resources.ports)
        or any({*held} & {*given.get(name, ())} for name, held in record.whole_devices.items())
    )


def _how(status: int | None) -> str:
    if status is None:
        return ""
    return f" with status {status}" if status >= 0 else f" on signal {-status}"
