"""An engine with its users and consumers. Only the CPU time inside `Engine.round` is counted."""

import random
import time
from contextlib import suppress
from itertools import count

from load.common.engine import no_collection
from load.common.limit import OutOfTime, cpu_limit
from load.common.workloads import DEVICES, MEAN_DEVICES, NODES
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.model.commands import Bind, Offer, Reject, Rescind, Revoke

BATCH = 500
STEP_MS = 5000
QUIET_LOAD = 0.75
PAST_STARVATION_MS = 700_000


class MeteredPool:
    """Follows the commands, to know which claims wait, run or must stop, and the open offers."""

    def __init__(self):
        self._engine = Engine("default")
        self.time = self.seconds = self.events = self.binds = 0
        self.waiting = {}
        """Each waiting claim's job: its gang, or itself."""
        self.running = {}
        """Each running job's claims."""
        self.victims, self.offers, self._jobs = [], {}, {}

    def round(self, events):
        """Returns the round's CPU time."""
        for event in events:
            if event["type"] == "claim":
                self.waiting[event["claim"]] = event.get("gang", {}).get("name", event["claim"])
        read = [event_from(event) for event in events]
        start = time.process_time()
        record = self._engine.round(self.time, read)
        spent = time.process_time() - start
        self.seconds, self.events = self.seconds + spent, self.events + len(events)
        for command in record.commands:
            self._follow(command)
        return spent

    def send(self, events):
        for start in range(0, len(events), BATCH):
            self.round(events[start : start + BATCH])

    def release(self, claims):
        for claim in claims:
            self._jobs.pop(claim, None)
        self.send([{"type": "release", "claim": claim} for claim in claims])

    def take_victims(self):
        victims, self.victims = self.victims, []
        return victims

    def _follow(self, command):
        kind = type(command)
        if kind is Bind and command.framework is None:
            job = self._jobs[command.claim] = self.waiting.pop(command.claim)
            self.running.setdefault(job, []).append(command.claim)
            self.binds += 1
        elif kind is Revoke:
            self.victims += self.running.pop(self._jobs.get(command.claim), ())
        elif kind is Offer:
            self.offers[command.offer] = command
        elif kind is Rescind:
            self.offers.pop(command.offer, None)
        elif kind is Reject:
            raise SystemExit(f"The engine rejected an event: {command.reason}")


class BusyPool(MeteredPool):
    """A workload's pool with `backlog` claims waiting, all of them long enough to starve.
    With no backlog, it is three quarters full."""

    def __init__(self, workload, backlog, seed=0, settings=None):
        super().__init__()
        self._backlog, self._chance = backlog, random.Random(seed)
        self._new_jobs = (workload.job(self._chance, f"job-{number}") for number in count())
        self._tasks = []
        with no_collection():
            self.send([*workload.set_up(self._chance), {"type": "pool", **(settings or {})}])
            self._submit(round(QUIET_LOAD * NODES * DEVICES / MEAN_DEVICES))
            while len(self.waiting) < backlog:
                self._submit(min(BATCH, backlog - len(self.waiting)))
                self.release(self.take_victims())
        self.time += PAST_STARVATION_MS

    def step(self):
        """Victims stop and a job ends. Then a job comes, and more if the backlog has shrunk."""
        self.time += STEP_MS
        ended = self.running.pop(self._chance.choice(list(self.running)))
        tasks, self._tasks = self._tasks, []
        self.release([*self.take_victims(), *tasks, *ended])
        self._submit(max(1, self._backlog - len(self.waiting)))
        while self.offers:
            offers, self.offers = self.offers, {}
            self.send([self._answer(offer) for offer in offers.values()])

    def _submit(self, claims):
        events = []
        while len(events) < claims:
            events += next(self._new_jobs)
        self.send(events)

    def _answer(self, offer):
        """One offer in five starts a short task. Either way the node is refused for a while."""
        answer = {"framework": offer.framework, "offers": [offer.offer]}
        answer["refuse_ms"] = self._chance.randrange(STEP_MS, 7_200_000)
        if self._chance.random() < 0.8 or offer.resources.amounts.get("cpu", 0) < 1000:
            return {"type": "decline", **answer}
        self._tasks.append(f"task-{offer.offer}")
        task = {"claim": self._tasks[-1], "resources": {"cpu": 1}, "tier": offer.tier}
        return {"type": "accept", "claims": [task], **answer}


def load_kernels(workload, limit):
    """A short run, so that no measured one compiles."""
    with suppress(OutOfTime), cpu_limit(limit):
        pool = BusyPool(workload, 20)
        for _ in range(10):
            pool.step()


def seconds_an_event(pools, steps, warm_up=20, turn=10):
    """For each pool. They take turns, so that a drift in the machine's speed meets them alike."""
    for pool in pools:
        for _ in range(warm_up):
            pool.step()
        pool.seconds = pool.events = pool.binds = 0
    for done in range(0, steps, turn):
        for pool in pools:
            for _ in range(min(turn, steps - done)):
                pool.step()
    if any(pool.binds < steps / 4 for pool in pools):
        raise SystemExit(f"Hardly any claim started while {steps} jobs ended.")
    return [pool.seconds / pool.events for pool in pools]
