"""How the engine's CPU time for one large step grows with its size, and what lending costs.

python -m load.large_steps [WORKLOAD...] [--scale 1] [--limit 60]
"""

import argparse
from contextlib import suppress

from load.common.busy_pool import BusyPool, load_kernels, seconds_an_event
from load.common.limit import OutOfTime, cpu_limit
from load.common.workloads import Lent, Plain
from load.large_steps.steps import STEPS
from load.results import at_most, report, report_unfinished

NAMES = (*STEPS, "lent")


def growth(name, given):
    """Runs a step at a tenth of its size and in full, by turns. What was done in time is kept."""
    step, full = STEPS[name]
    small = max(2, round(full * given.scale / 10))
    large = max(20, round(full * given.scale))
    with suppress(OutOfTime), cpu_limit(given.limit):
        list(step(small))  # Loads the kernels.
    seconds, unfinished = {}, None
    try:
        for size in (small, large) * given.runs:
            with cpu_limit(given.limit):
                for part, spent in step(size):
                    seconds.setdefault(part, {small: [], large: []})[size].append(spent)
    except OutOfTime:
        unfinished = f"{name} of {size:,}"
    for part, by_size in seconds.items():
        for size, runs in by_size.items():
            if runs:
                report([{f"{name} of {size:,}: {part}, CPU ms": 1000 * s} for s in runs])
        title = f"{name}: {part}, {large:,} / {small:,}"
        if ratios := [{title: b / a} for a, b in zip(*by_size.values(), strict=False)]:
            report(ratios, {title: at_most(round(large / small, 2))})
    if unfinished:
        report_unfinished(unfinished, given.limit)


def lending(given):
    """The same jobs in each tier: with room to spare, on a full pool, and with a backlog."""
    load_kernels(Lent(), given.limit)
    for backlog in (0, 20, max(40, round(2000 * given.scale))):
        title = f"lent / firm, {backlog:,} waiting"
        try:
            runs = [{title: over_firm(backlog, seed, given.limit)} for seed in range(given.runs)]
        except OutOfTime:
            report_unfinished(title, given.limit)
            return
        report(runs, {title: at_most(2)})


def over_firm(backlog, seed, limit):
    with cpu_limit(limit):
        pools = [BusyPool(workload, backlog, seed) for workload in (Lent(), Plain())]
        lent, firm = seconds_an_event(pools, steps=300)
    return lent / firm


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for each run")
    given = parser.parse_args()
    if unknown := set(given.names) - set(NAMES):
        parser.error(f"there is no workload {min(unknown)!r}")
    for name in given.names or NAMES:
        if name in STEPS:
            growth(name, given)
        else:
            lending(given)


if __name__ == "__main__":
    main()
