"""16 devices asked of a node with 15 free: how long each scheduler takes to say no."""

import argparse
import statistics
import time

from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import ControlPlane
from tallyard.engine import Engine
from tallyard.kubernetes.cluster import Cluster
from tallyard.kubernetes.importing import events_of
from tallyard.model.commands import Bind, Pending

_MEMORY = f'device.capacity["{k.DRIVER}"].memory.compareTo(quantity("64Gi")) >= 0'


def scene(trial):
    """A node of 16 devices, and the pods: one that takes a device, then one that asks for 16.

    The devices differ in every trial, so that no answer is remembered from an earlier one.
    """
    devices = [k.device(f"d{n}", {"memory": "96Gi"}, uuid=f"{trial}-{n}") for n in range(16)]
    objects = [
        k.device_class("ppu", f'device.driver == "{k.DRIVER}"'),
        k.node("n1"),
        k.resource_slice("n1", devices),
        k.resource_claim("one", k.exactly(1, _MEMORY)),
        k.resource_claim("sixteen", k.exactly(16, _MEMORY)),
    ]
    return objects, k.pod("a", claims=["one"]), k.pod("b", claims=["sixteen"])


def tallyard_seconds(trial, selected_before):
    """CPU time of a new engine's whole round, from the claim to the sealed record."""
    objects, small, large = scene(trial)
    if not selected_before:
        objects[3] = k.allocated(objects[3], "n1", ["d0"])
    *supply, first, second = events_of(Cluster([*objects, small, large]))
    engine = Engine("default")
    engine.round(0, supply)
    assert [type(command) for command in engine.round(0, [first]).commands] == [Bind]
    start = time.process_time()
    record = engine.round(0, [second])
    seconds = time.process_time() - start
    assert [type(command) for command in record.commands] == [Pending]
    return seconds


def kube_seconds():
    """From the pod's creation to its condition, polled ten times a second; and the message."""
    objects, small, large = scene(0)
    with ControlPlane(scheduler=True) as plane:
        for found in [*objects, small]:
            plane.create(found)
        plane.wait_until(lambda: plane.read(small)["spec"].get("nodeName"), "the first binding")
        plane.create(large)
        start = time.perf_counter()
        [condition] = plane.wait_until(
            lambda: plane.read(large)["status"].get("conditions"), "a verdict"
        )
        return time.perf_counter() - start, condition["message"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    theirs, message = kube_seconds()
    print(f"kube-scheduler: {theirs * 1000:.0f} ms ({message})")
    tallyard_seconds("warm-up", True)
    for label, before in (("selectors evaluated before", True), ("selectors new to it", False)):
        times = sorted(tallyard_seconds(f"{before}{n}", before) for n in range(trials))
        median, high = statistics.median(times), times[int(0.99 * (trials - 1))]
        print(
            f"Tallyard, {label}: median {median * 1000:.3f} ms, p99 {high * 1000:.3f} ms, "
            f"{theirs / median:,.0f} times faster"
        )


if __name__ == "__main__":
    main()
