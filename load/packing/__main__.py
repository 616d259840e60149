"""How many GPUs the default placement allocates under FGD's protocol, beside FGD itself.

    python -m load.packing DATA/openb --plot docs/benchmarks/packing.png

Pods arrive one by one, never leave, and are withdrawn if they do not fit at once. Tallyard is the
real engine with its default settings. A trace such as `gpushare100:0.5` is a blend: that part of
its pods come from the named list, and the rest from `default`.
"""

import argparse
from pathlib import Path

import numpy as np

from load.packing import fgd
from load.packing.fgd import Machine, Outcome, Pod
from tallyard.cli.output import progress, table
from tallyard.engine import Engine
from tallyard.model.commands import Bind
from tallyard.model.events import Claim, NodeUp, Release
from tallyard.model.quantities import UNIT
from tallyard.model.resources import Resources

GPU = "nvidia.com/gpu"
MIB = UNIT << 20
TARGETS = {
    "default": 95.9, "multigpu50": 97.6, "gpuspec33": 95.8, "gpushare100": 87.4, "cpu250": 93.8,
}  # fmt: skip
COLUMNS = {
    "at_100": "GPUs at 100% load",
    "at_130": "GPUs at 130% load",
    "multi_gpu": "multi-GPU pods placed",
    "cpu_only": "CPU-only pods placed",
}
Results = dict[str, list[Outcome]]
"""By scheduler, an outcome for each seed."""


def pods_of(folder: Path, trace: str) -> list[Pod]:
    name, _, part = trace.partition(":")
    pods = fgd.read_pods(folder, name)
    if not part:
        return pods
    random, share = np.random.default_rng(0), float(part)
    plain = fgd.read_pods(folder, "default")
    return [pod for pod in pods if random.random() < share] + [
        pod for pod in plain if random.random() >= share
    ]


def _resources(cpu_milli: int, memory_mib: int, gpu_milli: int) -> Resources:
    return Resources.of({"cpu": cpu_milli, "memory": memory_mib * MIB, GPU: gpu_milli})


def place_with_tallyard(machines: list[Machine], arrivals: list[Pod]) -> np.ndarray:
    """Which arrivals are bound. Each has a round of its own, so none is seen early."""
    engine = Engine("default")
    nodes = [
        NodeUp(
            node=f"node-{number}",
            resources=_resources(machine.cpu_milli, machine.memory_mib, machine.gpus * UNIT),
            labels={"model": machine.model},
        )
        for number, machine in enumerate(machines)
    ]
    engine.round(0, nodes)
    asked = {pod: _resources(*pod[:3]) for pod in set(arrivals)}
    placed, withdrawn = np.zeros(len(arrivals), np.bool_), ()
    for number, pod in enumerate(arrivals):
        selector = {"model": pod.models} if pod.models else None
        claim = Claim(claim=f"pod-{number}", resources=asked[pod], selector=selector)
        (command,) = engine.round(0, (*withdrawn, claim)).commands
        placed[number] = type(command) is Bind
        withdrawn = () if placed[number] else (Release(claim=claim.claim),)
    return placed


def compare(folder: Path, trace: str, seed: int) -> dict[str, Outcome]:
    pods = pods_of(folder, trace)
    machines, arrivals = fgd.arrange(fgd.read_machines(folder), pods, seed)
    placed = {
        "Tallyard": place_with_tallyard(machines, arrivals),
        "FGD": fgd.place_with_fgd(machines, pods, arrivals),
    }
    return {name: fgd.measure(machines, arrivals, found) for name, found in placed.items()}


def _mean(outcomes: list[Outcome], column: str) -> float:
    return float(np.mean([getattr(outcome, column) for outcome in outcomes]))


def shortcomings(trace: str, results: Results) -> list[str]:
    ours, theirs = results["Tallyard"], results["FGD"]
    found = [
        f"{trace}: {COLUMNS[column]}: below FGD"
        for column in ("at_100", "at_130", "multi_gpu")
        if _mean(ours, column) < _mean(theirs, column)
    ]
    if _mean(ours, "at_130") < TARGETS.get(trace, 0):
        found.append(f"{trace}: {COLUMNS['at_130']}: below the target of {TARGETS[trace]}")
    return found


def plot(results: dict[str, Results], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.6 * len(results), 3.2), layout="constrained")
    loads = np.arange(85, 131)
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (trace, found) in zip(panels, results.items(), strict=True):
        for name, outcomes in found.items():
            curves = np.array([outcome.curve[85:131] for outcome in outcomes])
            axes.plot(loads, curves.mean(0), label=name)
            axes.fill_between(loads, curves.min(0), curves.max(0), alpha=0.25, linewidth=0)
        axes.set(title=trace, xlabel="load, %")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("GPUs allocated, %")
    panels[0].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("openb", type=Path, help="the folder of Alibaba's openb_*.csv files")
    parser.add_argument("--traces", nargs="+", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    parser.add_argument("--first-seed", type=int, default=42)
    parser.add_argument("--plot", type=Path, help="write the curves to this image")
    options = parser.parse_args()

    results: dict[str, Results] = {trace: {} for trace in options.traces}
    with progress("runs") as advance:
        for trace, found in results.items():
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                for name, outcome in compare(options.openb, trace, seed).items():
                    found.setdefault(name, []).append(outcome)
                advance(1)
    rows = [
        (
            trace,
            name,
            *(f"{_mean(outcomes, column):.2f}".replace("nan", "-") for column in COLUMNS),
            f"{np.std([outcome.at_130 for outcome in outcomes]):.2f}",
        )
        for trace, found in results.items()
        for name, outcomes in found.items()
    ]
    title = f"Percent, mean of {options.seeds} seeds"
    table(title, ("trace", "scheduler", *COLUMNS.values(), "seed deviation at 130%"), rows)
    missed = [line for trace, found in results.items() for line in shortcomings(trace, found)]
    print("\n".join(f"MISSED: {line}" for line in missed) or "met: every target")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
