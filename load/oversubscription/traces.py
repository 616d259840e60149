"""Two public traces of CPU use, as a limit and a row of five-minute samples for each job."""

import csv
import gzip
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

STEP_MS = 300_000
DAY = 288


class Trace(NamedTuple):
    name: str
    limits: np.ndarray
    use: np.ndarray
    """In thousandths, as the limits are."""
    jobs_a_machine: int

    def machines(self, seed):
        """Random fixed machines, each an array of job numbers."""
        order = np.random.default_rng(seed).permutation(len(self.limits))
        count = len(order) // self.jobs_a_machine
        return order[: count * self.jobs_a_machine].reshape(count, -1)


def google(data: Path):
    """The jobs that have all ten days. The trace gives no limits, so a job's is its peak."""
    days = defaultdict(dict)
    with tarfile.open(data / "google2011-usage/GCD_VMs.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            _, job, day = Path(member.name).name.split("_")
            days[job][int(day)] = archive.extractfile(member).read().split()[::2]
    rows = [
        [float(percent) for day in sorted(found) for percent in found[day]]
        for _, found in sorted(days.items())
        if len(found) == 10
    ]
    use = np.rint(np.array(rows) * 1000).astype(np.int64)
    return Trace("Google 2011", use.max(axis=1), use, 12)


def bitbrains(data: Path):
    """The VMs that span 29 days, in GHz, cut at their capacity. A gap repeats the next sample."""
    folder = data / "bitbrains-usage"
    with (folder / "meta.csv").open() as file:
        machines = [
            vm
            for vm in csv.DictReader(file)
            if int(vm["stop_time"]) - int(vm["start_time"]) >= 29 * DAY * STEP_MS
        ]
    samples = defaultdict(list)
    with gzip.open(folder / "trace.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            samples[row["id"]].append((int(row["timestamp"]), float(row["cpu_usage"])))
    start = max(int(vm["start_time"]) for vm in machines)
    stop = min(int(vm["stop_time"]) for vm in machines)
    middles = np.arange(start + STEP_MS // 2, stop, STEP_MS)
    limits, rows = np.array([round(float(vm["cpu_capacity"])) for vm in machines]), []
    for vm in machines:
        ends, megahertz = np.array(sorted(samples[vm["id"]])).T
        rows.append(megahertz[np.minimum(np.searchsorted(ends, middles), len(ends) - 1)])
    use = np.minimum(np.rint(rows).astype(np.int64), limits[:, None])
    return Trace("Bitbrains", limits, use, 10)
