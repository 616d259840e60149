"""How soon the command answers, beside a bare Python and a bare `import numba`."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from load.results import at_most, report
from tallyard.simulation.synthetic import ppu_claim, ppu_node

TALLYARD = Path(sys.executable).with_name("tallyard")
FIRST_LINE = json.dumps([ppu_node(0), ppu_claim("first", 4)]).encode() + b"\n"
HELP, SIMULATE = "--help / python -c pass", "simulate's first answer / import numba"


def seconds_to_run(*command):
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def seconds_to_first_bind():
    began, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([TALLYARD, "simulate", "-", "--json"], stdin=pipe, stdout=pipe) as run:
        run.stdin.write(FIRST_LINE)
        run.stdin.flush()
        assert b'"bind"' in run.stdout.readline()
        return time.perf_counter() - began


def measure():
    bare, numba = (seconds_to_run(sys.executable, "-c", code) for code in ("pass", "import numba"))
    usage, answer = seconds_to_run(TALLYARD, "--help"), seconds_to_first_bind()
    return {
        "tallyard --help, ms": 1000 * usage,
        "simulate's first answer, ms": 1000 * answer,
        HELP: usage / bare,
        SIMULATE: answer / numba,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    measure()  # It fills the caches of kernels and of bytecode.
    report([measure() for _ in range(runs)], {HELP: at_most(5), SIMULATE: at_most(3)})


if __name__ == "__main__":
    main()
