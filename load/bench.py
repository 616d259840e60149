"""Runs the speed benchmarks one after another, and writes their figures and a plot.

python -m load.bench [NAME...] [--openb FOLDER] [--out build/bench]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from load.results import RESULTS_FILE, Target, row
from rigs.kubernetes.control_plane import PROGRAMS

BENCHMARKS = (
    "start_up", "deciding", "contention", "large_steps", "pipeline", "latency", "scale_out",
    "senders", "memory", "kubernetes", "full_cluster",
)  # fmt: skip


def run(name, options):
    """Whether it ran to its end."""
    arguments, missing = [], [program for program in PROGRAMS if not shutil.which(program)]
    if missing and name in ("deciding", "kubernetes", "full_cluster"):
        print(f"Nothing is compared with kube-scheduler: {missing[0]} is not on the PATH.")
        if name != "deciding":
            return True
        arguments.append("--no-peer")
    if name == "deciding" and options.openb:
        arguments.append(f"--openb={options.openb}")
    results = options.out / f"{name}.jsonl"
    results.unlink(missing_ok=True)
    command = [sys.executable, "-m", f"load.{name}", *arguments]
    return subprocess.call(command, env=os.environ | {RESULTS_FILE: str(results)}) == 0


def gathered(folder):
    """Each benchmark's latest results, from this run or an earlier one."""
    for name in BENCHMARKS:
        if (path := folder / f"{name}.jsonl").exists():
            for found in map(json.loads, path.read_text().splitlines()):
                target = found["target"] and Target(*found["target"])
                yield f"{name}: {found['name']}", found["figures"], target


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    for name, figures, target in results:
        # A difference of two costs may be nothing, or less: it is drawn as ten times as good.
        shown = [max(figure, target.bound / 10) for figure in figures]
        margins = [target.bound / f if target.at_most else f / target.bound for f in shown]
        middle, colour = median(margins), "C0" if target.is_met(median(figures)) else "C3"
        spread = [[middle - min(margins)], [max(margins) - middle]]
        axes.errorbar([middle], [name], xerr=spread, fmt="o", color=colour, capsize=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="times as good as the target: median, least and most")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--openb", type=Path, help="the folder of Alibaba's openb_*.csv files")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        if not run(name, options):
            failed.append(name)
    results = list(gathered(options.out))
    (options.out / "results.txt").write_text("".join(f"{row(*each)}\n" for each in results))
    if targets := [each for each in results if each[2]]:
        plot(targets, options.out / "targets.png")
    print(f"\nThe figures and a plot are in {options.out}.")
    sys.exit(f"These did not run to their end: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
