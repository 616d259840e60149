"""What lending idle guarantees gains, and the work that revoking costs beside the first release.

python -m load.lending DATA [openb] [venus] [small]
"""

import argparse
import json
import math
import subprocess
import sys

from load.lending import month, small_pools
from load.lending.month import LATER_WAIT, LOST, USE, WAIT
from load.results import at_least, at_most, report
from rigs.releases import first_release_environment
from tallyard.cli.output import table

WORKLOADS = (*month.BATCHES, "small")
FIRST, TODAY = "first release", "today"
_CHILD = "import json; from load.lending import {0}; print(json.dumps({0}.measure(*{1!r})))"


def on_both_releases(module, *arguments):
    """The same measuring code runs on each release's engine."""
    command = [sys.executable, "-c", _CHILD.format(module, arguments)]
    return {
        name: json.loads(subprocess.check_output(command, env=env))
        for name, env in ((FIRST, first_release_environment()), (TODAY, None))
    }


def show(title, sides):
    rows = [[name, *(round(side[name], 2) for side in sides.values())] for name in sides[TODAY]]
    table("", (title, *sides), rows)


def compare_months(kind, alone, given):
    sides = on_both_releases("month", given.data, kind, given.days, given.backlog, given.seed)
    show(kind, {"guarantees held idle": alone, **sides})
    first, today = sides.values()
    growth = max(today[wait] - alone[wait] for wait in (WAIT, LATER_WAIT))
    lost = today[LOST] / first[LOST] if first[LOST] else math.nan  # Too short a run.
    for name, figure, target in (
        (USE, today[USE], at_least(95)),
        ("growth of the 99th-percentile wait, s", growth, at_most(month.GRACE_MS / 1000)),
        ("work lost / the first release's", lost, at_most(0.75)),
        ("GPU use less the first release's, points", today[USE] - first[USE], at_least(0)),
    ):
        report([{f"{kind}: {name}": figure}], {f"{kind}: {name}": target})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="the folder of alibaba-dlrm/, openb/ and helios-venus/")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("--days", type=float, default=31, help="how much of the trace to run")
    parser.add_argument("--backlog", type=int, default=300, help="batch claims kept waiting")
    parser.add_argument("--pools", type=int, default=1000, help="how many small ones")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.names) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)!r}")
    names, alone = given.names or WORKLOADS, None
    for name in names:
        if name == "small":
            sides = on_both_releases("small_pools", given.pools, given.seed)
            show(name, sides)
            report([{f"small: {small_pools.OVER}": sides[TODAY][small_pools.OVER]}])
        else:
            alone = alone or month.measure(given.data, None, given.days, 0, given.seed)
            compare_months(name, alone, given)


if __name__ == "__main__":
    main()
