"""kube-scheduler's algorithm time for a pod, with its MostAllocated strategy, at 90% load."""

import argparse
import random
import re

from load import kube_objects as k
from load.control_plane import ControlPlane
from tallyard.simulation.synthetic import PPU, SIZE_WEIGHTS, SIZES

_ALGORITHM = "scheduler_scheduling_algorithm_duration_seconds"

_WEIGHED = [{"name": name, "weight": 1} for name in (PPU, "cpu", "memory")]
_FIT = {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHED}}
MOST_ALLOCATED = {
    "schedulerName": "default-scheduler",
    "pluginConfig": [{"name": "NodeResourcesFit", "args": _FIT}],
}


def ppu_node(number):
    return k.node(f"node-{number}", {PPU: "16", "cpu": "192", "memory": "2048Gi"})


def ppu_pod(name, devices, **spec):
    limits = {PPU: str(devices), "cpu": str(8 * devices), "memory": f"{96 * devices}Gi"}
    return k.pod(name, limits, **spec)


def algorithm_time(plane):
    """The seconds that a served kube-scheduler has spent choosing nodes, and its attempts."""
    page = plane.scheduler_page("/metrics") or ""
    found = (re.search(f"^{_ALGORITHM}_{part} (.*)", page, re.M) for part in ("sum", "count"))
    return tuple(float(match[1]) if match else 0 for match in found)


def algorithm_seconds(nodes=1000, seed=0):
    """The mean for a pod, by kube-scheduler's own metric, on a control plane of its own.

    Pods of 1 to 16 PPUs, with CPU and memory, are bound beforehand to 80% of the devices, a node
    at a time. kube-scheduler then places those that bring the load to 90%.
    """
    draw = random.Random(seed)
    free, pods, taken = [16] * nodes, [], 0
    while taken < 0.9 * 16 * nodes:
        [devices] = draw.choices(SIZES, SIZE_WEIGHTS)
        spec = {}
        if taken < 0.8 * 16 * nodes:
            number = next(n for n, room in enumerate(free) if room >= devices)
            free[number] -= devices
            spec = {"nodeName": f"node-{number}"}
        pods.append(ppu_pod(f"pod-{len(pods)}", devices, **spec))
        taken += devices
    waiting = sum("nodeName" not in pod["spec"] for pod in pods)
    with ControlPlane() as plane:
        plane.create_all([*map(ppu_node, range(nodes)), *pods])
        plane.start_scheduler(served=True, profiles=[MOST_ALLOCATED])
        # Asking for metrics takes CPU from what is measured, so the wait is on the last pod.
        plane.wait_until(lambda: plane.read(pods[-1])["status"].get("conditions"), "a verdict", 600)
        plane.wait_until(lambda: algorithm_time(plane)[1] >= waiting, "every pod's attempt", 600)
        seconds, attempts = algorithm_time(plane)
    return seconds / attempts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{algorithm_seconds(options.nodes, options.seed) * 1000:.2f} ms a pod")


if __name__ == "__main__":
    main()
