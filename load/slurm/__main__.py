"""Jobs beside Slurm: from submission to a running process, and many short jobs.

It needs root, as slurmd does, and runs in a network namespace that has only loopback.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from statistics import median

from load.common.loopback import confine_to_loopback
from load.results import at_most, report
from load.slurm.peer import PROGRAMS, slurm
from rigs.checkout import TALLYARD
from rigs.kafka import flags, new_connection, scratch
from rigs.node import Agent
from rigs.waiting import wait_for
from rigs.worker import default_worker

_SCRIPT = "#!/bin/sh\ndate +%s.%N >> times\n"


class Submitter:
    """Each job notes the time in a file, and exits."""

    def __init__(self, folder, command, env=None):
        self._folder, self._command, self._env = folder, command, env
        folder.mkdir()
        (folder / "job").write_text(_SCRIPT)
        (folder / "job").chmod(0o755)

    def seconds(self, commands=1, array=None):
        """From the start of the first command to the last job's last act."""
        times = self._folder / "times"
        times.write_text("")
        options = [f"--array=1-{array}"] if array else []
        began = time.time()
        for _ in range(commands):
            command = [*self._command, *options, "./job"]
            quiet = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
            subprocess.run(command, cwd=self._folder, env=self._env, check=True, **quiet)
        count = commands * (array or 1)
        wait_for(lambda: times.read_text().count("\n") == count, "the jobs", 3600)
        return max(map(float, times.read_text().split())) - began

    def start_ms(self, trials):
        """Pauses of random length keep it out of step with any timer."""
        found = []
        for _ in range(trials):
            time.sleep(0.5 + random.random())
            found.append(1000 * self.seconds())
        return median(found)


def measure(ours, sbatch, srun, options):
    figures, targets = {}, {}

    def compare(what, unit, take, peers):
        figures[f"{what}: tallyard run, {unit}"] = mine = take(ours)
        for name, peer in peers.items():
            figures[f"{what}: {name}, {unit}"] = theirs = take(peer)
            figures[ratio := f"{what}: tallyard run / {name}"] = mine / theirs
            targets[ratio] = at_most(1)
            print(f"{what}: {mine:.2f} {unit}; {name}: {theirs:.2f}", file=sys.stderr)

    batch, jobs = {"sbatch": sbatch}, options.jobs
    compare(
        "to a running process", "ms", lambda s: s.start_ms(options.trials), batch | {"srun": srun}
    )
    compare(f"{jobs:,} jobs as an array", "s", lambda s: s.seconds(array=jobs), batch)
    if count := options.commands:
        compare(f"{count:,} jobs, a command each", "s", lambda s: s.seconds(count), batch)
    return figures, targets


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=1000, help="in the array")
    parser.add_argument("--commands", type=int, default=1000, help="jobs submitted one by one")
    parser.add_argument("--slots", type=int, default=16, help="how many jobs run at once")
    parser.add_argument("--trials", type=int, default=15)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--untuned", action="store_true", help="leave Slurm's scheduler as shipped")
    options = parser.parse_args()
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)):
        sys.exit(
            "This needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2."
        )
    confine_to_loopback()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with scratch() as (folder, brokers, _):
        kafka = new_connection(brokers)
        with (
            default_worker(kafka, folder) as worker,
            slurm(folder / "slurm", options.slots, not options.untuned) as env,
        ):
            worker.wait_ready()
            agent = Agent(kafka, folder, "n1", f"cpus:{options.slots}").wait_ready()
            try:
                ours = Submitter(folder / "run", [*TALLYARD, "run", *flags(kafka)])
                peers = [Submitter(folder / name, [name], env) for name in ("sbatch", "srun")]
                for each in (ours, *peers):
                    each.seconds()  # Kernels, bytecode and the broker are cold at first.
                runs = [measure(ours, *peers, options) for _ in range(options.runs)]
            finally:
                agent.close()
    report([figures for figures, _ in runs], runs[0][1])


if __name__ == "__main__":
    main()
