"""Pods a second through the bridge and through kube-scheduler, from the same API server's state."""

import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from http.client import HTTPException
from itertools import count

import psutil

from load import kube_objects as k
from load.control_plane import ControlPlane
from load.kafka_rig import default_worker, parser_for, scratch
from load.kubernetes_scheduler import MOST_ALLOCATED, algorithm_time, ppu_pod
from load.results import at_least, report
from tallyard.client import BlockingClient
from tallyard.simulation.synthetic import PPU, Churn
from tests.support.bridge import Bridge
from tests.support.kafka import flags, new_connection
from tests.support.needs import TALLYARD

WORKLOADS = {
    "extended": ((1, 2, 4, 8), 1.25),
    "dra": ((1, 2, 4), 3),
    "dra-8": ((1, 2, 4, 8), 20),
}
"""The sizes that pods ask for, and the least ratio wanted."""

_LARGE = f'device.capacity["{k.DRIVER}"].memory.compareTo(quantity("64Gi")) >= 0'
_ADDED = re.compile(rb'{"type":"ADDED".*?"name":"([^"]+)"')
_NODE_UP = next(iter(Churn(1).filling()))
_pools = (f"pool-{number}" for number in count())


def objects_of(workload, nodes, pods):
    sizes = random.Random(0).choices(WORKLOADS[workload][0], k=pods)
    names = [f"node-{number}" for number in range(nodes)]
    machine = {"cpu": "192", "memory": "2048Gi"}
    if workload == "extended":
        links = {"tallyard.io/topology": json.dumps(_NODE_UP["topology"], separators=(",", ":"))}
        made = [k.node(name, machine | {PPU: "16"}, annotations=links) for name in names]
        return made + [ppu_pod(f"pod-{number}", size) for number, size in enumerate(sizes)]
    made = [k.device_class("ppu", f'device.driver == "{k.DRIVER}"')]
    for name in names:
        cards = [k.device(f"d{n}", {"memory": "96Gi"}, index=n, numa=n // 4) for n in range(8)]
        made += [k.node(name, machine), k.resource_slice(name, cards)]
    for number, size in enumerate(sizes):
        name, limits = f"pod-{number}", {"cpu": str(4 * size), "memory": f"{16 * size}Gi"}
        made += [k.resource_claim(name, k.exactly(size, _LARGE)), k.pod(name, limits, [name])]
    return made


def watch_bindings(plane):
    """A list that gains the time of each binding, until the API server stops."""
    times, seen, server = [], set(), plane.processes()["kube-apiserver"]

    def follow():
        # The server ends a watch that falls behind. The next one starts with every bound pod.
        while server.is_running():
            with suppress(OSError, HTTPException):
                for line in plane.watch("/api/v1/pods?fieldSelector=spec.nodeName!%3D"):
                    if (found := _ADDED.match(line)) and found[1] not in seen:
                        seen.add(found[1])
                        times.append(time.monotonic())
            time.sleep(0.05)

    threading.Thread(target=follow, daemon=True).start()
    return times


def scheduled_events(plane):
    found = plane.get("/api/v1/namespaces/default/events?limit=1")
    return len(found["items"]) + found["metadata"].get("remainingItemCount", 0)


def race(plane, times, processes, pods, patience):
    """From now, when the scheduler is ready, until all are bound or its time is up."""

    def cpu_seconds():
        return {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}

    start, before = time.monotonic(), cpu_seconds()
    while len(times) < pods and time.monotonic() < start + patience:
        time.sleep(0.05)
    bound = len(times)
    if not bound:
        raise SystemExit(f"no pod was bound in {patience} s")
    seconds = times[bound - 1] - start
    lag = time.monotonic()
    plane.wait_until(lambda: scheduled_events(plane) >= bound, "the pods' Events")
    lag = time.monotonic() - lag
    used = {name: (after - before[name]) / bound for name, after in cpu_seconds().items()}
    return {"bound": bound, "rate": bound / seconds, "told": bound / (seconds + lag), "cpu": used}


def with_kube_scheduler(plane, options):
    plane.rewind()
    times = watch_bindings(plane)
    profiles = {"profiles": [MOST_ALLOCATED]} if options.most_allocated else {}
    plane.start_scheduler(served=True, **profiles)
    plane.wait_until(lambda: plane.scheduler_page("/readyz"), "kube-scheduler")
    result = race(plane, times, plane.processes(), options.pods, options.patience)
    seconds, attempts = algorithm_time(plane)
    plane.stop("kube-scheduler")
    return result | {"algorithm": seconds / attempts}


def with_tallyard(plane, options, kafka, processes):
    plane.rewind()
    times = watch_bindings(plane)
    command = [*TALLYARD, "kubernetes", *flags(kafka), f"--pool={next(_pools)}"]
    command += [f"--kubeconfig={plane.kubeconfig}", "--scheduler-name=default-scheduler"]
    bridge = Bridge(command, plane.directory / "bridge.log")
    try:
        bridge.wait_for_line("ready")
        processes = plane.processes() | processes | {"bridge": psutil.Process(bridge.process.pid)}
        result = race(plane, times, processes, options.pods, 120)
    finally:
        bridge.kill()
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
    for claim in plane.get("/apis/resource.k8s.io/v1/resourceclaims")["items"]:
        results = claim["status"]["allocation"]["devices"]["results"]
        given.update((result["pool"], result["device"]) for result in results)
    if len(pods) != count or set(given.values()) != {1}:
        raise SystemExit(f"{len(pods)} pods are bound; the most given: {given.most_common(1)}")


def figures(workload, theirs, ours):
    found = {
        "pods a second, kube-scheduler": theirs["rate"],
        "pods bound in time by kube-scheduler": theirs["bound"],
        "algorithm ms a pod, kube-scheduler": 1000 * theirs["algorithm"],
        "pods a second, Tallyard": ours["rate"],
        "times kube-scheduler": ours["rate"] / theirs["rate"],
        "times kube-scheduler, to the last Event": ours["told"] / theirs["told"],
    }
    for side, result in (("kube-scheduler", theirs), ("Tallyard", ours)):
        found[f"CPU ms a pod with {side}, in all"] = 1000 * sum(result["cpu"].values())
    found |= {f"CPU ms a pod with Tallyard, {name}": 1000 * s for name, s in ours["cpu"].items()}
    return {f"{workload}: {name}": figure for name, figure in found.items()}


def warm_up(kafka):
    """A worker in service has its kernels loaded."""
    with BlockingClient(kafka) as client:
        client.send(_NODE_UP, {"type": "claim", "claim": "warm", "resources": {PPU: 2}})
        next(client.commands(from_start=True))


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
    with scratch(options.brokers) as (directory, brokers, broker):
        kafka = new_connection(brokers)
        with default_worker(kafka, directory) as worker:
            worker.wait_ready()
            warm_up(kafka)
            processes = {"worker": psutil.Process(worker.process.pid)}
            if broker:
                processes["Kafka"] = psutil.Process(broker.process.pid)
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
