"""Medians and spread of a benchmark's runs, and its targets met or missed."""

import json
import os
from statistics import median
from typing import NamedTuple

RESULTS_FILE = "BENCH_RESULTS_FILE"
"""`load.bench` names a file in this variable, to gather every benchmark's figures."""


class Target(NamedTuple):
    bound: float
    at_most: bool

    def is_met(self, figure):
        return figure <= self.bound if self.at_most else figure >= self.bound

    def __str__(self):
        return f"at {'most' if self.at_most else 'least'} {self.bound:g}"


def at_most(bound):
    return Target(bound, True)


def at_least(bound):
    return Target(bound, False)


def report(runs, targets=None):
    """Each run is a map of figures by name; `targets` maps some of those names to a target."""
    for name in runs[0]:
        _record(name, [run[name] for run in runs], (targets or {}).get(name))


def report_unfinished(name, cpu_seconds):
    _record(f"{name}, in {cpu_seconds:g} s of CPU", [], None)


def _record(name, figures, target):
    print(row(name, figures, target), flush=True)
    if path := os.environ.get(RESULTS_FILE):
        with open(path, "a") as file:
            print(json.dumps({"name": name, "figures": figures, "target": target}), file=file)


def row(name, figures, target):
    if not figures:
        return f"{name:<72}did not finish: MISSED"
    size, is_count = abs(median(figures)), all(figure % 1 == 0 for figure in figures)
    places = 0 if size >= 1000 or is_count else 4 if size < 0.1 else 2
    low, middle, high = (f"{f(figures):,.{places}f}" for f in (min, median, max))
    text = f"{name:<72}{middle:>10}" + (f"   ({low} to {high})" if len(figures) > 1 else "")
    if target is None:
        return text
    return f"{text}   {target}: {'met' if target.is_met(median(figures)) else 'MISSED'}"
