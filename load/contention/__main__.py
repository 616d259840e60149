"""The engine's CPU time for an event on a full pool with a backlog, against a quiet pool's.

python -m load.contention [WORKLOAD...] [--waiting 2000] [--limit 120]
"""

import argparse
import gc

from load.common.busy_pool import BusyPool, load_kernels, seconds_an_event
from load.common.limit import OutOfTime, cpu_limit
from load.common.workloads import WORKLOADS, Plain
from load.results import at_most, report, report_unfinished

OVER_QUIET, GROWTH = at_most(10), at_most(2)


def over_quiet(workload, backlog, seed, given):
    """What an event costs, as a multiple of one in a quiet pool that runs by turns with it."""
    settings = {"starvation_ms": 10**11} if given.no_starvation else {}
    gc.unfreeze()  # Or the pools of earlier runs are never freed.
    gc.collect()
    quiet = BusyPool(Plain(), 0, seed)
    with cpu_limit(given.limit):
        busy = BusyPool(workload, backlog, seed, settings)
        ours, base = seconds_an_event([busy, quiet], given.steps)
    return ours / base


def measure(name, given):
    load_kernels(WORKLOADS[name], given.limit)
    ratios = []
    for backlog in (given.waiting, 10 * given.waiting):
        title = f"{name}: {backlog:,} waiting / quiet"
        try:
            ratios.append([over_quiet(WORKLOADS[name], backlog, s, given) for s in given.seeds])
        except OutOfTime:
            report_unfinished(title, given.limit)
            return
        report([{title: ratio} for ratio in ratios[-1]], {title: OVER_QUIET})
    title = f"{name}: {backlog:,} / {given.waiting:,} waiting"
    report([{title: large / small} for small, large in zip(*ratios, strict=True)], {title: GROWTH})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--waiting", type=int, default=2000, help="this many, and ten times that")
    parser.add_argument("--steps", type=int, default=300, help="jobs that end in each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="a run for each")
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds for each run")
    parser.add_argument("--no-starvation", action="store_true", help="no claim ever starves")
    given = parser.parse_args()
    if unknown := set(given.names) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}")
    [quiet] = seconds_an_event([BusyPool(Plain(), 0)], given.steps)
    report([{"quiet: CPU microseconds an event": quiet * 1e6}])
    for name in given.names or WORKLOADS:
        measure(name, given)


if __name__ == "__main__":
    main()
