"""The protocol and the scheduler of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

The traces are Alibaba's cluster-trace-gpu-v2023. The scheduler is written from its description,
as a baseline that sees the same arrivals as Tallyard.
"""

import csv
import math
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

OVERLOAD = 1.3
TYPICAL_SHARE = 0.95
MOST_CARDS = 8


class Machine(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class Pod(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpu_milli: int
    """Over all of its cards."""
    models: tuple[str, ...]


class Outcome(NamedTuple):
    """Percentages; NaN where the trace has no such pod."""

    at_100: float
    at_130: float
    multi_gpu: float
    cpu_only: float
    curve: list[float]
    """GPUs allocated at each whole percent of load."""


@cache
def read_machines(folder: Path) -> list[Machine]:
    with (folder / "openb_node_list_gpu_node.csv").open(newline="") as file:
        return [
            Machine(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["gpu"]), row["model"])
            for row in csv.DictReader(file)
        ]


@cache
def read_pods(folder: Path, trace: str) -> list[Pod]:
    with (folder / f"openb_pod_list_{trace}.csv").open(newline="") as file:
        return [
            Pod(
                int(row["cpu_milli"]),
                int(row["memory_mib"]),
                int(row["num_gpu"]) * int(row["gpu_milli"]),
                tuple(sorted(set(filter(None, (row.get("gpu_spec") or "").split("|"))))),
            )
            for row in csv.DictReader(file)
        ]


def arrange(machines: list[Machine], pods: list[Pod], seed: int) -> tuple[list[Machine], list[Pod]]:
    """Shuffles both, then adds random copies of pods, or drops some, to reach 130% load."""
    random = np.random.default_rng(seed)
    machines = [machines[n] for n in random.permutation(len(machines))]
    arrivals = [pods[n] for n in random.permutation(len(pods))]
    target = OVERLOAD * 1000 * sum(machine.gpus for machine in machines)
    demand = sum(pod.gpu_milli for pod in arrivals)
    while demand > target:
        demand -= arrivals.pop().gpu_milli
    while demand + (pod := pods[random.integers(len(pods))]).gpu_milli <= target:
        arrivals.append(pod)
        demand += pod.gpu_milli
    return machines, arrivals


def measure(machines: list[Machine], arrivals: list[Pod], placed: np.ndarray) -> Outcome:
    capacity = 1000 * sum(machine.gpus for machine in machines)
    asked = np.array([pod.gpu_milli for pod in arrivals])
    load = np.rint(100 * asked.cumsum() / capacity).astype(int)
    allocated = 100 * (asked * placed).cumsum() / capacity
    curve = np.bincount(load, allocated) / np.maximum(np.bincount(load), 1)
    shares = [100 * placed[k].mean() if k.any() else math.nan for k in (asked > 1000, asked == 0)]
    return Outcome(curve[100], curve[130], *shares, curve.tolist())


def place_with_fgd(machines: list[Machine], pods: list[Pod], arrivals: list[Pod]) -> np.ndarray:
    """Which arrivals are placed. FGD is told the whole trace, `pods`, beforehand."""
    bits = {model: 1 << n for n, model in enumerate(sorted({m.model for m in machines}))}

    def row(pod: Pod) -> tuple[int, int, int]:
        models = sum(bits.get(model, 0) for model in pod.models) if pod.models else -1
        return pod.cpu_milli, pod.gpu_milli, models

    typical, covered = [], 0
    for shape, count in Counter(map(row, pods)).most_common():
        if covered < TYPICAL_SHARE * len(pods):
            typical.append((*shape, count))
            covered += count
    shapes = {pod: number for number, pod in enumerate(dict.fromkeys(arrivals))}
    return _schedule(
        np.array([(m.cpu_milli, m.memory_mib, bits[m.model]) for m in machines]),
        np.array([[1000 * (card < m.gpus) for card in range(MOST_CARDS)] for m in machines]),
        np.array([(*row(pod), pod.memory_mib) for pod in shapes]),
        np.array([shapes[pod] for pod in arrivals]),
        np.array(typical),
    )


@numba.njit(cache=True)
def _fragment(cpu, model, cards, typical):
    """The free GPU that a typical pod could not use."""
    free, total, weight = cards.sum(), 0, 0
    for shape in range(len(typical)):
        gpu, usable = typical[shape, 1], 0
        if gpu and typical[shape, 0] <= cpu and typical[shape, 2] & model:
            for card in cards:
                usable += card if card >= min(gpu, 1000) else 0
        total += typical[shape, 3] * (free - usable if usable >= gpu else free)
        weight += typical[shape, 3]
    return total / weight


@numba.njit(cache=True)
def _take(cards, gpu, first):
    """A share from card `first`, or whole cards from there on. Says whether they were there."""
    for card in range(first, len(cards) if gpu >= 1000 else first + 1):
        part = min(gpu, 1000)
        if cards[card] >= part:
            cards[card] -= part
            gpu -= part
    return gpu == 0


@numba.njit(cache=True)
def _score(node, cards, pod, typical):
    """The score and the card; a score of -1 if the pod does not fit."""
    cpu, gpu, models, memory = pod
    best, chosen = -1, 0
    if cpu <= node[0] and memory <= node[1] and models & node[2]:
        before = _fragment(node[0], node[2], cards, typical)
        for card in range(len(cards) if 0 < gpu < 1000 else 1):
            after = cards.copy()
            if cards[card] not in cards[:card] and _take(after, gpu, card):
                drop = before - _fragment(node[0] - cpu, node[2], after, typical)
                score = int(100 / (1 + math.exp(-drop / 1000)))
                if score > best:
                    best, chosen = score, card
    return best, chosen


@numba.njit(cache=True)
def _schedule(nodes, cards, shapes, arrivals, typical):
    unscored = -2
    scores = np.full((len(shapes), len(nodes)), unscored)
    placed = np.zeros(len(arrivals), np.bool_)
    for number, shape in enumerate(arrivals):
        pod = shapes[shape]
        for node in np.flatnonzero(scores[shape] == unscored):
            scores[shape, node] = _score(nodes[node], cards[node], pod, typical)[0]
        node = scores[shape].argmax()
        if scores[shape, node] >= 0:
            _take(cards[node], pod[1], _score(nodes[node], cards[node], pod, typical)[1])
            nodes[node, 0] -= pod[0]
            nodes[node, 1] -= pod[3]
            scores[:, node] = unscored
            placed[number] = True
    return placed
