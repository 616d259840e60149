"""The engine's CPU time for a claim: beside kube-scheduler's, and as the pool grows.

The time covers the claim's share of everything: checking it, fair order, node, devices, ledger,
the round's hash, and the release that made room for it.
"""

import argparse
import json
import random
from itertools import islice
from pathlib import Path

from load.common.engine import engine_after, rounds_of, seconds_for
from load.deciding.peer import seconds_a_pod
from load.results import at_least, at_most, report
from tallyard.formats.json_form import to_json
from tallyard.formats.traces import openb_jobs, openb_nodes
from tallyard.simulation.synthetic import Churn

SLICE_EVENTS, SLICES = 2000, 10
BASE, PEER = "1,000 nodes", "kube-scheduler, deciding"


class Subject:
    """A pool under churn."""

    def __init__(self, fill, next_event, round_events=200):
        self.engine, self.next_event = engine_after(fill), next_event
        self.round_events = round_events
        self.seconds = self.binds = 0
        for _ in range(SLICES):
            self.run_slice()
        self.take_microseconds()

    def run_slice(self):
        events = (self.next_event() for _ in range(SLICE_EVENTS))
        seconds, binds = seconds_for(self.engine, rounds_of(events, self.round_events))
        self.seconds, self.binds = self.seconds + seconds, self.binds + binds

    def take_microseconds(self):
        cost, self.seconds, self.binds = self.seconds / self.binds * 1e6, 0, 0
        return cost


def synthetic(nodes, more=(), round_events=200):
    churn = Churn(nodes)
    return Subject((e for part in (churn.filling(), more) for e in part), churn.next, round_events)


def quotas():
    for number in range(20):
        amounts = {"guarantee": {"alibabacloud.com/ppu": 400}, "limit": {"cpu": 50_000}}
        yield {"type": "role", "role": f"team-{number}", "weight": 1 + number % 3, **amounts}


def openb(folder):
    """The trace's pods up to 90% of its GPUs; then one ends at random for each one drawn anew."""
    nodes = openb_nodes(folder / "openb_node_list_all_node.csv", "default")
    jobs = openb_jobs(folder / "openb_pod_list_default.csv", "default")
    nodes, pods = json.loads(to_json([nodes, [job.claim for job in jobs]]))
    chance, live = random.Random(0), []
    room = 0.9 * sum(map(gpus, nodes))

    def churn():
        nonlocal room
        for number in range(10**9):
            while room <= 0:
                ended = live.pop(chance.randrange(len(live)))
                room += gpus(ended)
                yield {"type": "release", "claim": ended["claim"]}
            live.append(chance.choice(pods) | {"claim": f"pod-{number}"})
            room -= gpus(live[-1])
            yield live[-1]

    stream = churn()
    return Subject([*nodes, *islice(stream, len(pods))], stream.__next__)


def gpus(event):
    return float(event["resources"].get("nvidia.com/gpu", 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--largest", type=int, default=100_000, help="nodes")
    parser.add_argument("--openb", type=Path, help="the folder of Alibaba's openb_*.csv files")
    parser.add_argument("--no-peer", action="store_true", help="leave kube-scheduler out")
    options = parser.parse_args()
    largest = f"{options.largest:,} nodes"
    subjects = {
        BASE: synthetic(1000),
        largest: synthetic(options.largest),
        "guarantees and limits": synthetic(1000, quotas()),
        "one event a round": synthetic(1000, round_events=1),
    } | ({"openb": openb(options.openb)} if options.openb else {})
    runs = [measure(subjects, None if options.no_peer else seed) for seed in range(options.runs)]
    targets = {largest: at_most(2), "openb": at_most(2)}
    targets = {f"{name} / {BASE}": target for name, target in targets.items()}
    report(runs, targets | {f"{PEER} / {BASE}": at_least(50)})


def measure(subjects, peer_seed):
    for _ in range(SLICES):
        for subject in subjects.values():
            subject.run_slice()
    costs = {name: subject.take_microseconds() for name, subject in subjects.items()}
    if peer_seed is not None:
        whole, deciding = seconds_a_pod(1000, peer_seed)
        costs |= {"kube-scheduler, whole": whole * 1e6, PEER: deciding * 1e6}
    figures = {f"CPU microseconds a claim, {name}": cost for name, cost in costs.items()}
    return figures | {f"{n} / {BASE}": cost / costs[BASE] for n, cost in costs.items() if n != BASE}


if __name__ == "__main__":
    main()
