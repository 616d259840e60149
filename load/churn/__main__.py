"""How well linked the devices of claims stay under churn at 90% load, beside three baselines.

    python -m load.churn DATA/topologies --plot docs/benchmarks/churn.png

Every scheduler gets the same arrivals and run times, and serves them in the same order. Tallyard
is the real engine. It makes no plans, since the baselines make none.
"""

import argparse
from collections.abc import Iterator
from functools import cache
from heapq import heappop, heappush
from itertools import combinations
from math import comb
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from load.churn.baselines import CHOICES, Baseline, Devices, pair_sum
from rigs.checkout import ROOT
from tallyard.cli.output import progress, table
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.model.commands import Bind
from tallyard.model.events import Claim, Release
from tallyard.model.topology import Matrix, Wiring
from tallyard.simulation.synthetic import PPU, SIZE_WEIGHTS, SIZES, ppu_claim, ppu_node

EXAMPLE = ROOT / "examples" / "ppu-16-topology.txt"
LOAD = 0.9
MEAN_RUN_MS = 3_600_000
WARM_UP_MS = 3 * MEAN_RUN_MS
NEVER_MS = 10**11


class Job(NamedTuple):
    time: int
    size: int
    run_ms: int


class Outcome(NamedTuple):
    best_linked: float
    """Percent of multi-device claims whose set is as good as an empty node's."""
    link_weight: float
    """The mean, over those claims, of their mean pair weight."""
    wait: float
    """The mean wait of whole-node claims, in seconds."""


class Tallyard:
    def __init__(self, wiring: Wiring, nodes: int) -> None:
        self._engine = Engine("default")
        events = [{"type": "pool", "starvation_ms": NEVER_MS}]
        for number in range(nodes):
            node = ppu_node(number)
            node["resources"][PPU] = len(wiring.layout.graph.weights)
            node["topology"] = {PPU: {"links": wiring.links, "text": wiring.text}}
            events.append(node)
        if rejects := self._engine.round(0, [*map(event_from, events)]).commands:
            raise SystemExit(rejects[0].reason)
        self._asked = {size: event_from(ppu_claim("any", size)).resources for size in SIZES}

    def arrive(self, time: int, claim: int, size: int) -> list[tuple[int, Devices]]:
        return self._round(time, Claim(claim=str(claim), resources=self._asked[size]))

    def leave(self, time: int, claim: int) -> list[tuple[int, Devices]]:
        return self._round(time, Release(claim=str(claim)))

    def _round(self, time: int, event: Claim | Release) -> list[tuple[int, Devices]]:
        commands = self._engine.round(time, (event,)).commands
        return [(int(c.claim), c.devices[PPU]) for c in commands if type(c) is Bind]


def wirings(folder: Path) -> dict[str, Wiring]:
    """The two assumed 16-PPU wirings, and each distinct real one whose links differ."""
    links = tuple(map(tuple, ppu_node(0)["topology"][PPU]["links"]))
    found = {"ppu-16-example": Wiring(text=EXAMPLE.read_text()), "ppu-16-tree": Wiring(links=links)}
    for path in sorted(folder.glob("*.txt")):
        wiring = Wiring(text=path.read_text())
        graph = wiring.layout.graph
        if not graph.uniform and all(graph is not other.layout.graph for other in found.values()):
            found[path.stem] = wiring
    return found


def workload(devices: int, nodes: int, claims: int, seed: int) -> list[Job]:
    """Poisson arrivals with exponential run times."""
    random, sizes = Random(seed), [size for size in SIZES if size <= devices]
    weights = SIZE_WEIGHTS[: len(sizes)]
    gap = MEAN_RUN_MS * fmean(sizes, weights) / (LOAD * devices * nodes)
    time, jobs = 0.0, []
    for size in random.choices(sizes, weights, k=claims):
        time += random.expovariate(1 / gap)
        jobs.append(Job(round(time), size, round(random.expovariate(1 / MEAN_RUN_MS))))
    return jobs


def binds(scheduler: Tallyard | Baseline, jobs: list[Job]) -> Iterator[tuple[Job, int, Devices]]:
    """Each job with the time of its bind and its devices. It runs until all have been bound."""
    ends: list[tuple[int, int]] = []
    arrived = 0
    while ends or arrived < len(jobs):
        if arrived < len(jobs) and (not ends or jobs[arrived].time < ends[0][0]):
            time, size, _ = jobs[arrived]
            bound = scheduler.arrive(time, arrived, size)
            arrived += 1
        else:
            time, claim = heappop(ends)
            bound = scheduler.leave(time, claim)
        for claim, devices in bound:
            heappush(ends, (time + jobs[claim].run_ms, claim))
            yield jobs[claim], time, devices


@cache
def _best_sum(links: Matrix, size: int) -> float:
    return max(pair_sum(links, chosen) for chosen in combinations(range(len(links)), size))


def measure(scheduler: Tallyard | Baseline, links: Matrix, jobs: list[Job]) -> Outcome:
    best = {size: _best_sum(links, size) for size in SIZES if size <= len(links)}
    counted = [bind for bind in binds(scheduler, jobs) if bind[0].time >= WARM_UP_MS]
    sums = [(job.size, pair_sum(links, devices)) for job, _, devices in counted if job.size > 1]
    return Outcome(
        100 * fmean(total == best[size] for size, total in sums),
        fmean(total / comb(size, 2) for size, total in sums),
        fmean((time - job.time) / 1000 for job, time, _ in counted if job.size == len(links)),
    )


def compare(wiring: Wiring, nodes: int, claims: int, seed: int) -> dict[str, Outcome]:
    links = wiring.layout.graph.weights
    jobs = workload(len(links), nodes, claims, seed)
    schedulers = {name: Baseline(choice, links, nodes) for name, choice in CHOICES.items()}
    everyone = {"Tallyard": Tallyard(wiring, nodes), **schedulers}
    return {name: measure(scheduler, links, jobs) for name, scheduler in everyone.items()}


def shortcomings(wiring: str, outcomes: dict[str, Outcome]) -> Iterator[str]:
    ours = outcomes["Tallyard"]
    for name in CHOICES:
        theirs = outcomes[name]
        if ours.best_linked <= theirs.best_linked or ours.link_weight <= theirs.link_weight:
            yield f"{wiring}: links are no better than with {name}"
    if ours.wait > (shortest := min(outcomes[name].wait for name in CHOICES)):
        yield f"{wiring}: whole-node claims wait {ours.wait:.0f} s, not {shortest:.0f} s"


def plot(results: dict[str, dict[str, Outcome]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    titles = {"best_linked": "claims with a best set, %", "wait": "mean wait for a whole node, s"}
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        for name, marker in zip(("Tallyard", *CHOICES), "ox+.", strict=True):
            values = [getattr(outcomes[name], column) for outcomes in results.values()]
            axes.scatter(values, list(results), label=name, marker=marker)
        axes.set_xlabel(title)
        axes.grid(alpha=0.3)
    panels[0].invert_yaxis()
    panels[1].set_xlim(left=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("topologies", type=Path, help="a folder of `topo -m` outputs")
    parser.add_argument("--only", default="", help="wirings whose name has this")
    parser.add_argument("--nodes", type=int, default=64)
    parser.add_argument("--claims", type=int, default=15_000, help="in each run")
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--first-seed", type=int, default=42)
    parser.add_argument("--plot", type=Path, help="write the results to this image")
    options = parser.parse_args()

    seeds = range(options.first_seed, options.first_seed + options.seeds)
    results: dict[str, dict[str, Outcome]] = {}
    with progress("wirings") as advance:
        for name, wiring in wirings(options.topologies).items():
            if options.only in name:
                runs = [compare(wiring, options.nodes, options.claims, seed) for seed in seeds]
                results[name] = {
                    who: Outcome(*map(fmean, zip(*(run[who] for run in runs), strict=True)))
                    for who in runs[0]
                }
                advance(1)
    rows = [
        (name, who, *(round(value, 1) for value in outcome))
        for name, outcomes in results.items()
        for who, outcome in outcomes.items()
    ]
    columns = ("wiring", "scheduler", "best sets, %", "link weight", "whole-node wait, s")
    table(f"Mean of {options.seeds} seeds", columns, rows)
    missed = [line for name, outcomes in results.items() for line in shortcomings(name, outcomes)]
    print("\n".join(f"MISSED: {line}" for line in missed) or "met: every target")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
