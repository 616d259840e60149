"""Runs a benchmark of load/ in small, as a program."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from statistics import median
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import psutil

from rigs.checkout import ROOT


class Outcome(NamedTuple):
    printed: str
    figures: dict


def run_benchmark(name, *arguments, status=0):
    command = [sys.executable, "-m", f"load.{name}", *map(str, arguments)]
    with NamedTemporaryFile() as results, NamedTemporaryFile("w+") as output:
        env = os.environ | {"BENCH_RESULTS_FILE": results.name}
        run = subprocess.Popen(command, cwd=ROOT, env=env, stdout=output)
        try:
            run.wait()
        finally:
            if run.poll() is None:
                _kill_with_children(psutil.Process(run.pid))
            output.seek(0)
            print(printed := output.read())
        assert run.returncode == status
        rows = [row for row in map(json.loads, results) if row["figures"]]
        return Outcome(printed, {row["name"]: median(row["figures"]) for row in rows})


def _kill_with_children(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
