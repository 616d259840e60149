"""A full cluster with a backlog, and what happens to it. Every scheduler gets the same script."""

import random
from collections import Counter
from itertools import count
from typing import NamedTuple

from load.common.cpu import IDLE_CORES, cpu_seconds
from tallyard.simulation.synthetic import DEVICES_PER_NODE, PPU, SIZE_WEIGHTS, SIZES

PRIORITIES = range(10)
QUIET_SECONDS = 5


class Pod(NamedTuple):
    name: str
    priority: int
    resources: dict

    @property
    def devices(self):
        return int(self.resources[PPU])


def pods(prefix, seed):
    """Hardly two ask for the same. A node runs out of devices before CPU or memory."""
    chance = random.Random(f"{prefix} {seed}")
    for number in count():
        [devices] = chance.choices(SIZES, SIZE_WEIGHTS)
        resources = {
            PPU: str(devices),
            "cpu": f"{devices * chance.randint(4000, 12_000)}m",
            "memory": f"{devices * chance.randint(32_000, 128_000)}Mi",
        }
        yield Pod(f"{prefix}-{number}", chance.choice(PRIORITIES), resources)


def running_pods(nodes, seed):
    """Pairs of a pod and its node's name, which take every device. Each has the first that fits."""
    free, placed = dict.fromkeys(range(nodes), DEVICES_PER_NODE), []
    stream = pods("running", seed)
    while free:
        pod = next(stream)
        node = next((n for n, room in free.items() if room >= pod.devices), None)
        if node is not None:
            placed.append((pod, f"node-{node}"))
            free[node] -= pod.devices
            if not free[node]:
                del free[node]
    return placed


class Script:
    """Plays the users, the kubelets and the Job controller: a victim stops at once, and comes
    back as a new pod. `cluster` is one of those in `clusters.py`."""

    def __init__(self, cluster, running, seed, patience):
        self._cluster, self._patience = cluster, patience
        self._running, self._waiting = {pod.name: pod for pod, _ in running}, {}
        self._capacity = self._held()
        self._arrivals, self._chance = pods("new", seed), random.Random(seed)
        self._returns, self._counts = count(), Counter()

    def burst(self, size):
        """So many pods come while the scheduler is held, so that it finds them all waiting."""
        before = self._cpu()
        with self._cluster.paused():
            for _ in range(size):
                self._submit(next(self._arrivals))
        return self._settle(before)

    def churn(self, steps, rate):
        """`rate` times a second, a running pod ends, and half a step later a new one comes."""
        before, began = self._cpu(), self._cluster.now()
        for step in range(steps):
            self._react_until(began + step / rate)
            self._end(self._chance.choice(list(self._running)))
            self._react_until(began + (step + 0.5) / rate)
            self._submit(next(self._arrivals))
        return self._settle(before)

    def _settle(self, before):
        """Goes on until the scheduler is idle. Gives the phase's counts, and its CPU seconds."""
        cluster = self._cluster
        began = busy_at = cluster.now()
        used = self._cpu()
        while cluster.now() < busy_at + QUIET_SECONDS:
            if cluster.now() > began + self._patience:
                raise SystemExit(f"{cluster.name} is still busy after {self._patience} s")
            changes, cpu = self._counts.total(), cpu_seconds(cluster.deciders)
            self._react_until(cluster.now() + 1)
            if self._counts.total() > changes or cpu_seconds(cluster.deciders) > cpu + IDLE_CORES:
                busy_at, used = cluster.now(), self._cpu()
        counts, self._counts = self._counts, Counter()
        if not counts["victims"] or not counts["pods started"]:
            raise SystemExit(f"{cluster.name} started or preempted nothing: {dict(counts)}")
        state = {
            "pods started": counts["pods started"],
            "victims": counts["victims"],
            "pods waiting at the end": len(self._waiting),
            "devices held at the end, %": 100 * self._held() / self._capacity,
        }
        return state, {name: used[name] - before[name] for name in used}

    def _react_until(self, moment):
        for name, is_victim in self._cluster.changes_until(moment):
            if name in self._waiting:
                self._running[name] = self._waiting.pop(name)
                self._counts["pods started"] += 1
            if is_victim and name in self._running:
                self._submit(self._end(name)._replace(name=f"back-{next(self._returns)}"))
                self._counts["victims"] += 1

    def _submit(self, pod):
        self._waiting[pod.name] = pod
        self._cluster.create(pod)

    def _end(self, name):
        self._cluster.delete(name)
        return self._running.pop(name)

    def _held(self):
        return sum(pod.devices for pod in self._running.values())

    def _cpu(self):
        return {name: cpu_seconds([each]) for name, each in self._cluster.processes.items()}
