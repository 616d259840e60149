"""The standard nodes and pods as Kubernetes objects, and the two schedulers that take them."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPException
from itertools import count
from queue import SimpleQueue

import psutil

from rigs.checkout import TALLYARD
from rigs.kafka import flags, new_connection, scratch
from rigs.kubernetes import objects as k
from rigs.kubernetes.bridge import Bridge
from rigs.worker import default_worker
from tallyard.client import BlockingClient
from tallyard.simulation import synthetic
from tallyard.simulation.synthetic import PPU

_WEIGHED = [{"name": name, "weight": 1} for name in (PPU, "cpu", "memory")]
_FIT = {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHED}}
MOST_ALLOCATED = {
    "schedulerName": "default-scheduler",
    "pluginConfig": [{"name": "NodeResourcesFit", "args": _FIT}],
}
_pools = (f"pool-{number}" for number in count())


def ppu_node(number):
    event = synthetic.ppu_node(number)
    links = {"tallyard.io/topology": json.dumps(event["topology"], separators=(",", ":"))}
    amounts = {name: str(amount) for name, amount in event["resources"].items()}
    return k.node(event["node"], amounts, annotations=links)


def ppu_pod(name, devices, **spec):
    limits = {PPU: str(devices), "cpu": str(8 * devices), "memory": f"{96 * devices}Gi"}
    return k.pod(name, limits, **spec)


@contextmanager
def kube_scheduler(plane, most_allocated=True):
    """Yields its process, once it has read the cluster."""
    plane.start_scheduler(served=True, **({"profiles": [MOST_ALLOCATED]} if most_allocated else {}))
    try:
        plane.wait_until(lambda: plane.scheduler_page("/readyz"), "kube-scheduler")
        yield plane.processes()["kube-scheduler"]
    finally:
        plane.stop("kube-scheduler")


@contextmanager
def warm_worker(brokers):
    """Yields its topics, and its and the broker's processes by name. Its kernels are loaded."""
    with scratch(brokers) as (directory, address, broker):
        kafka = new_connection(address)
        with default_worker(kafka, directory) as worker:
            worker.wait_ready()
            with BlockingClient(kafka) as client:
                client.send(synthetic.ppu_node(0), synthetic.ppu_claim("warm", 2))
                next(client.commands(from_start=True))
            programs = {"worker": worker} | ({"Kafka": broker.brokers[0]} if broker else {})
            yield kafka, {name: psutil.Process(p.process.pid) for name, p in programs.items()}


@contextmanager
def bridge(plane, kafka, *options):
    """Yields the process of a bridge that stands in for kube-scheduler, with a new pool."""
    command = [*TALLYARD, "kubernetes", *flags(kafka), f"--pool={next(_pools)}", *options]
    command += [f"--kubeconfig={plane.kubeconfig}", "--scheduler-name=default-scheduler"]
    started = Bridge(command, plane.directory / "bridge.log")
    try:
        yield psutil.Process(started.wait_for_line("ready").process.pid)
    finally:
        started.kill()


def watch_bound_pods(plane):
    """A queue that gains the time and the metadata of each pod that is bound, or changes while
    bound, until the API server stops. It may repeat pods."""
    changes, server = SimpleQueue(), plane.processes()["kube-apiserver"]

    def follow():
        # The server ends a watch that falls behind. The next one starts with every bound pod.
        while server.is_running():
            with suppress(OSError, HTTPException, json.JSONDecodeError):
                for line in plane.watch("/api/v1/pods?fieldSelector=spec.nodeName!%3D"):
                    if (change := json.loads(line))["type"] != "ERROR":
                        changes.put((time.monotonic(), change["object"]["metadata"]))
            time.sleep(0.05)

    threading.Thread(target=follow, daemon=True).start()
    return changes
