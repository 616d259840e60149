"""Pods a second through the bridge and through kube-scheduler, from the same API server's state."""

import json
import random
import time
from collections import Counter
from contextlib import suppress
from queue import Empty

from load.common.cpu import cpu_seconds
from load.common.kafka import parser_for
from load.common.kubernetes import (
    bridge,
    kube_scheduler,
    ppu_node,
    ppu_pod,
    warm_worker,
    watch_bound_pods,
)
from load.results import at_least, report
from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import ControlPlane
from tallyard.simulation.synthetic import PPU

WORKLOADS = {
    "extended": ((1, 2, 4, 8), 1.25),
    "anti-affinity": ((1, 2, 4, 8), 1.25),
    "dra": ((1, 2, 4), 3),
    "dra-8": ((1, 2, 4, 8), 20),
}
"""The sizes that pods ask for, and the least ratio wanted."""

_HOST = "kubernetes.io/hostname"
_LARGE = f'device.capacity["{k.DRIVER}"].memory.compareTo(quantity("64Gi")) >= 0'


def objects_of(workload, nodes, pods):
    sizes = random.Random(0).choices(WORKLOADS[workload][0], k=pods)
    if workload == "extended":
        made = [*map(ppu_node, range(nodes))]
        return made + [ppu_pod(f"pod-{number}", size) for number, size in enumerate(sizes)]
    if workload == "anti-affinity":
        made = [*map(ppu_node, range(nodes))]
        for node in made:
            node["metadata"]["labels"] = {_HOST: node["metadata"]["name"]}
        for number, size in enumerate(sizes):
            # One service takes nine nodes in ten. The other pods are in small ones.
            app = f"app-{number // 20}" if number % 2 or number >= 1.8 * nodes else "wide"
            apart = k.required("podAntiAffinity", _HOST, app=app)
            made.append(ppu_pod(f"pod-{number}", size, labels={"app": app}, affinity=apart))
        return made
    machine = {"cpu": "192", "memory": "2048Gi"}
    made = [k.device_class("ppu", f'device.driver == "{k.DRIVER}"')]
    for name in (f"node-{number}" for number in range(nodes)):
        cards = [k.device(f"d{n}", {"memory": "96Gi"}, index=n, numa=n // 4) for n in range(8)]
        made += [k.node(name, machine), k.resource_slice(name, cards)]
    for number, size in enumerate(sizes):
        name, limits = f"pod-{number}", {"cpu": str(4 * size), "memory": f"{16 * size}Gi"}
        made += [k.resource_claim(name, k.exactly(size, _LARGE)), k.pod(name, limits, [name])]
    return made


def scheduled_events(plane):
    found = plane.get("/api/v1/namespaces/default/events?limit=1")
    return len(found["items"]) + found["metadata"].get("remainingItemCount", 0)


def race(plane, changes, processes, pods, patience):
    """From now, when the scheduler is ready, until all are bound or its time is up."""
    start, times = time.monotonic(), {}
    before = {name: cpu_seconds([process]) for name, process in processes.items()}
    while len(times) < pods and time.monotonic() < start + patience:
        with suppress(Empty):
            moment, metadata = changes.get(timeout=0.05)
            times.setdefault(metadata["name"], moment)
    bound = len(times)
    if not bound:
        raise SystemExit(f"no pod was bound in {patience} s")
    seconds = max(times.values()) - start
    lag = time.monotonic()
    plane.wait_until(lambda: scheduled_events(plane) >= bound, "the pods' Events")
    lag = time.monotonic() - lag
    used = {name: (cpu_seconds([p]) - before[name]) / bound for name, p in processes.items()}
    return {"bound": bound, "rate": bound / seconds, "told": bound / (seconds + lag), "cpu": used}


def with_kube_scheduler(plane, options):
    plane.rewind()
    changes = watch_bound_pods(plane)
    with kube_scheduler(plane, options.most_allocated):
        return race(plane, changes, plane.processes(), options.pods, options.patience)


def with_tallyard(plane, options, kafka, processes):
    plane.rewind()
    changes = watch_bound_pods(plane)
    with bridge(plane, kafka) as process:
        processes = plane.processes() | processes | {"bridge": process}
        result = race(plane, changes, processes, options.pods, 120)
    check_nothing_is_given_twice(plane, options.pods)
    return result


def check_nothing_is_given_twice(plane, count):
    given = Counter()
    pods = plane.get("/api/v1/pods?fieldSelector=spec.nodeName!%3D")["items"]
    for pod in pods:
        numbers = json.loads(
            pod["metadata"].get("annotations", {}).get("tallyard.io/devices", "{}")
        )
        given.update((pod["spec"]["nodeName"], number) for number in numbers.get(PPU, ()))
        if app := pod["metadata"].get("labels", {}).get("app"):
            given[pod["spec"]["nodeName"], app] += 1
    for claim in plane.get("/apis/resource.k8s.io/v1/resourceclaims")["items"]:
        results = claim["status"]["allocation"]["devices"]["results"]
        given.update((result["pool"], result["device"]) for result in results)
    if len(pods) != count or set(given.values()) != {1}:
        raise SystemExit(f"{len(pods)} pods are bound; the most given: {given.most_common(1)}")


def figures(workload, theirs, ours):
    found = {
        "pods a second, kube-scheduler": theirs["rate"],
        "pods bound in time by kube-scheduler": theirs["bound"],
        "pods a second, Tallyard": ours["rate"],
        "times kube-scheduler": ours["rate"] / theirs["rate"],
        "times kube-scheduler, to the last Event": ours["told"] / theirs["told"],
    }
    for side, result in (("kube-scheduler", theirs), ("Tallyard", ours)):
        found[f"CPU ms a pod with {side}, in all"] = 1000 * sum(result["cpu"].values())
        found |= {f"CPU ms a pod with {side}, {n}": 1000 * s for n, s in result["cpu"].items()}
    return {f"{workload}: {name}": figure for name, figure in found.items()}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument(
        "--patience", type=float, default=100, help="seconds after which kube-scheduler is stopped"
    )
    parser.add_argument("--most-allocated", action="store_true", help="kube-scheduler's strategy")
    options = parser.parse_args()
    with warm_worker(options.brokers) as (kafka, processes):
        for workload in options.workload or WORKLOADS:
            runs = []
            with ControlPlane() as plane:
                plane.create_all(objects_of(workload, options.nodes, options.pods))
                for _ in range(options.runs):
                    theirs = with_kube_scheduler(plane, options)
                    ours = with_tallyard(plane, options, kafka, processes)
                    runs.append(figures(workload, theirs, ours))
            least = at_least(WORKLOADS[workload][1])
            report(runs, {f"{workload}: times kube-scheduler": least})


if __name__ == "__main__":
    main()
