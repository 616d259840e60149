"""kube-scheduler's CPU time for a pod, with its MostAllocated strategy, at 90% load."""

import random

from load.common.cpu import cpu_seconds, wait_until_idle
from load.common.kubernetes import kube_scheduler, ppu_node, ppu_pod
from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import ControlPlane
from tallyard.simulation.synthetic import DEVICES_PER_NODE, PPU, SIZE_WEIGHTS, SIZES


def seconds_a_pod(nodes, seed):
    """Its whole process's, and the part of that which goes to deciding.

    The second is the first less its cost on a cluster of one huge node. There it reads, binds and
    reports the same pods, but has nothing to filter or score.
    """
    bound, waiting = _pods(nodes, seed)
    huge = k.node("huge", {PPU: "1M", "cpu": "1M", "memory": "1Ei", "pods": "1M"})
    whole = _seconds_to_place(waiting, [*map(ppu_node, range(nodes)), *bound])
    return whole / len(waiting), (whole - _seconds_to_place(waiting, [huge])) / len(waiting)


def _pods(nodes, seed):
    """Those bound to 80% of the devices, a node at a time, and those that bring the load to 90%."""
    chance, free = random.Random(seed), [DEVICES_PER_NODE] * nodes
    bound, waiting, load = [], [], 0
    while load < 0.9:
        [devices] = chance.choices(SIZES, SIZE_WEIGHTS)
        if load < 0.8:
            number = next(n for n, room in enumerate(free) if room >= devices)
            free[number] -= devices
            bound.append(ppu_pod(f"bound-{len(bound)}", devices, nodeName=f"node-{number}"))
        else:
            waiting.append(ppu_pod(f"new-{len(waiting)}", devices))
        load += devices / (DEVICES_PER_NODE * nodes)
    return bound, waiting


def _seconds_to_place(pods, cluster):
    """From when it has read the cluster, until the pods are bound and it is idle again."""
    with ControlPlane() as plane:
        plane.create_all(cluster)
        with kube_scheduler(plane) as process:
            wait_until_idle([process])
            before = cpu_seconds([process])
            plane.create_all(pods)
            unbound = "/api/v1/pods?fieldSelector=spec.nodeName%3D"
            wait_until_idle([process])
            plane.wait_until(lambda: not plane.get(unbound)["items"], "every pod to be bound", 600)
            return cpu_seconds([process]) - before
