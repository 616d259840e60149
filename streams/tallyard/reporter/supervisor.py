"""Starts, caps and stops this node's runs. It needs no Kafka, so an outage delays no deadline."""

import asyncio
import logging
import os
import subprocess
import time
from contextlib import suppress

from tallyard.client import Attempt, StepFailed, Steps
from tallyard.formats.human import human_outcome
from tallyard.model.commands import Grant
from tallyard.model.ports import port_mask
from tallyard.model.values import excerpt
from tallyard.reporter.cgroups import Cgroup
from tallyard.reporter.devices import Devices
from tallyard.reporter.launch import find_program, launch
from tallyard.reporter.processes import Census
from tallyard.reporter.run import Run
from tallyard.reporter.store import RunRecord, Store

log = logging.getLogger(__name__)

TICK_S, QUIET_TICK_S = 0.05, 0.25
_CENSUS_EVERY_S = 1.0
_DYING_S = 10.0
_SUSPECT_STARTS = 3


class Supervisor(Steps):
    def __init__(self, store: Store, cgroup: Cgroup | None, as_sender: bool = False) -> None:
        self._store, self._cgroup, self._as_sender = store, cgroup, as_sender
        self.devices: Devices | None = None
        self.census = Census()
        self.runs = [self._run(record) for record in store.runs()]
        self.news = asyncio.Event()
        """Set when a run has started or ended."""
        self._woken = asyncio.Event()
        self._failed_starts = 0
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
        if attempt.grant.job is None:
            find_program(attempt.grant)

    async def bind(self, attempt: Attempt) -> None:
        assert attempt.grant
        await self.start(attempt.grant)

    async def start(self, grant: Grant) -> None:
        if any((run.record.seq, run.record.claim) == (grant.seq, grant.claim) for run in self.runs):
            return
        try:
            await self._make_way(grant)
            record, child = launch(grant, self._store, self._cgroup, self.devices, self._as_sender)
        except StepFailed as failure:
            self._count_failed_start(grant.claim, str(failure))
            raise
        self.runs.append(self._run(record))
        assert child.stdout
        asyncio.get_running_loop().add_reader(child.stdout, self._hear, child)
        log.info("started %s as process %d", excerpt(grant.claim), child.pid)

    def _run(self, record: RunRecord) -> Run:
        return Run(record, self.census, self._store.reports_of(record.id))

    def _hear(self, shepherd: subprocess.Popen[bytes]) -> None:
        """It writes a byte for each report, and its output closes as it exits."""
        assert shepherd.stdout
        if os.read(shepherd.stdout.fileno(), 16):
            self.news.set()
            return
        asyncio.get_running_loop().remove_reader(shepherd.stdout)
        shepherd.stdout.close()
        shepherd.wait()
        self._woken.set()

    def _count_failed_start(self, claim: str, cause: str) -> None:
        self._failed_starts += 1
        log.warning("%s did not start: %s", excerpt(claim), cause)
        if self._failed_starts >= _SUSPECT_STARTS:
            log.warning("the last %d starts on this node have all failed", self._failed_starts)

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
        self._woken.set()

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
                self._woken.clear()
                leads = {run: run.leads() for run in self.live()}
                busy = any(r.paced or r.record.kill_at or not alive for r, alive in leads.items())
                is_stale = busy and time.monotonic() - counted >= _CENSUS_EVERY_S
                if is_stale or not all(leads.values()):
                    self.census.refresh()
                    counted = time.monotonic()
                for run, alive in leads.items():
                    run.tend(alive)
                    if run.ended:
                        self._announce_end(run)
                with suppress(TimeoutError):
                    async with asyncio.timeout(TICK_S if busy else QUIET_TICK_S):
                        await self._woken.wait()
        finally:
            for run in self.live():
                run.resume()

    def _announce_end(self, run: Run) -> None:
        self.news.set()
        claim, outcome = run.record.claim, run.outcome()
        if outcome and not outcome.started:
            self._count_failed_start(claim, outcome.detail)
        else:
            self._failed_starts = 0
            log.info("%s ended%s", excerpt(claim), f": {human_outcome(outcome)}" if outcome else "")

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
            log.warning(
                "cannot save a run's state, so a restarted agent would miss a change: %s", error
            )


def _clashes(run: Run, grant: Grant) -> bool:
    record, given = run.record, grant.devices or {}
    return (
        record.claim == grant.claim
        or bool(port_mask(record.ports) & grant.resources.ports)
        or any({*held} & {*given.get(name, ())} for name, held in record.whole_devices.items())
    )
