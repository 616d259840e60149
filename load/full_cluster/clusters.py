"""Where the script is played: on a real API server, or on `tallyard simulate`.

`deciders` are the processes that make up the scheduler, and `processes` all that are metered.
`changes_until` yields the name of each pod that has a node, and whether it is being evicted.
"""

import json
import subprocess
import time
from collections import deque
from contextlib import contextmanager, suppress
from queue import Empty

import psutil

from load.common.cpu import wait_until_idle
from load.common.kubernetes import ppu_node, watch_bound_pods
from load.full_cluster.workload import PRIORITIES
from rigs.checkout import TALLYARD
from rigs.kubernetes import objects as k
from tallyard.simulation import synthetic


def populate(plane, nodes, running):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    plane.create_all(kind | {"metadata": {"name": f"p{n}"}, "value": n} for n in PRIORITIES)
    plane.create_all(map(ppu_node, range(nodes)))
    plane.create_all(_pod_object(pod, nodeName=node) for pod, node in running)


def _pod_object(pod, **spec):
    """Any pod may be preempted, which in Tallyard takes the tier `lent`."""
    spec |= {"priorityClassName": f"p{pod.priority}"}
    return k.pod(pod.name, pod.resources, labels={"tallyard.io/tier": "lent"}, **spec)


class ApiCluster:
    def __init__(self, name, plane, watcher, deciders, processes):
        """`watcher` is the process that reads the API server."""
        self.name, self.deciders, self.processes = name, deciders, plane.processes() | processes
        self._plane, self._watcher, self._changes = plane, watcher, watch_bound_pods(plane)
        wait_until_idle(deciders)

    def now(self):
        return time.monotonic()

    @contextmanager
    def paused(self):
        self._watcher.suspend()
        try:
            yield
        finally:
            self._watcher.resume()

    def create(self, pod):
        self._plane.create(_pod_object(pod))

    def delete(self, name):
        self._plane.delete(k.pod(name))

    def changes_until(self, moment):
        with suppress(Empty):
            while True:
                _, metadata = self._changes.get(timeout=max(0, moment - self.now()))
                yield metadata["name"], "deletionTimestamp" in metadata


class SimulatedCluster:
    """Each event is a round of its own, unless it comes during a pause."""

    name = "simulate"

    def __init__(self, nodes, running):
        command, pipe = [*TALLYARD, "simulate", "-", "--json"], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.deciders = [psutil.Process(self._process.pid)]
        self.processes = {self.name: self.deciders[0]}
        self._seconds, self._held_back, self._changes = 0, None, deque()
        self._round([*map(synthetic.ppu_node, range(nodes)), synthetic.ppu_claim("warm", 2)])
        self.delete("warm")
        self._round([_claim(pod) | {"adopt": {"node": node}} for pod, node in running])

    def close(self):
        self._process.kill()
        self._process.communicate()

    def now(self):
        return self._seconds

    @contextmanager
    def paused(self):
        events = self._held_back = []
        yield
        self._held_back = None
        self._round(events)

    def create(self, pod):
        self._round([_claim(pod)])

    def delete(self, name):
        self._round([{"type": "release", "claim": name}])

    def changes_until(self, moment):
        while self._changes:
            yield self._changes.popleft()
        self._seconds = max(self._seconds, moment)

    def _round(self, events):
        if self._held_back is not None:
            self._held_back += events
            return
        stamp = {"time": round(1000 * self._seconds)}
        print(json.dumps([e | stamp for e in events]), file=self._process.stdin, flush=True)
        for command in json.loads(self._process.stdout.readline())["commands"]:
            if command["type"] == "reject":
                raise SystemExit(f"simulate rejected an event: {command['reason']}")
            if command["type"] in ("bind", "revoke"):
                self._changes.append((command["claim"], command["type"] == "revoke"))


def _claim(pod):
    fields = {"claim": pod.name, "resources": pod.resources, "priority": pod.priority}
    return {"type": "claim", "role": "default", "tier": "lent", **fields}
