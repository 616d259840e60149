"""CPU reclaimed against violations on two public traces: the engine beside two common predictors.

python -m load.oversubscription DATA_FOLDER [--plot FILE]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from load.oversubscription import traces
from load.oversubscription.traces import DAY, STEP_MS
from load.results import at_least, at_most, report
from tallyard.engine import Engine
from tallyard.model.events import Adopt, Claim, NodeUp, SetPool, Usage
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.resources import Measures, Resources

HORIZON = 12
UNSCORED = 2 * DAY
DEFAULT = "tallyard, 1% (default)"
TRACES = {"google": traces.google, "bitbrains": traces.bitbrains}
TARGETS = {"Google 2011": (35, 1.2), "Bitbrains": (50, 1.5)}


def engine_peaks(trace, machines, rate):
    """The peak that the pool's published supply implies, for each machine and step."""
    engine = Engine("default")
    setting = Oversubscription(estimator="usage", violation_rate=rate)
    events = [SetPool(oversubscription=setting, usage_stale_ms=2 * STEP_MS)]
    limits = trace.limits[machines].sum(axis=1)
    for number, jobs in enumerate(machines):
        events.append(NodeUp(node=f"n{number}", resources=_cpu(Resources, limits[number])))
        for job in jobs:
            wanted, where = _cpu(Resources, trace.limits[job]), Adopt(node=f"n{number}")
            events.append(Claim(claim=f"j{job}", resources=wanted, throttleable=True, adopt=where))
    engine.round(0, events)
    nodes = list(engine.ledger.nodes.values())
    supply = np.zeros((len(machines), trace.use.shape[1]), np.int64)
    for step, use in enumerate(trace.use.T.tolist()):
        time = step * STEP_MS
        claims = [
            {f"j{job}": _cpu(Measures, use[job]) for job in jobs} for jobs in machines.tolist()
        ]
        reports = [Usage(node=f"n{n}", time=time, claims=each) for n, each in enumerate(claims)]
        engine.round(time, reports)
        supply[:, step] = [node.supply.amounts.get("cpu", 0) for node in nodes]
    return limits[:, None] - supply


def _cpu(kind, amount):
    return kind.of({"cpu": int(amount)})


def _last_day(rows, statistic):
    """The statistic of the 24 hours up to each step; the first day, which is unscored, is 0."""
    values = np.array([statistic(sliding_window_view(row, DAY)) for row in rows])
    return np.pad(values, ((0, 0), (DAY - 1, 0)))


def p95_plus_tenth(trace, machines):
    totals = trace.use[machines].sum(axis=1)
    return 1.1 * _last_day(totals, lambda days: np.percentile(days, 95, axis=1))


def five_sigma_or_p99(trace, machines, job_p99):
    totals = trace.use[machines].sum(axis=1)
    sigmas = _last_day(totals, lambda days: days.mean(axis=1) + 5 * days.std(axis=1))
    return np.maximum(sigmas, job_p99[machines].sum(axis=1))


def score(trace, machines, peaks):
    """Percent of the limits reclaimed, and percent of steps whose next hour passed the peak."""
    limits = trace.limits[machines].sum(axis=1)[:, None]
    totals = trace.use[machines].sum(axis=1)
    coming = sliding_window_view(totals[:, UNSCORED + 1 :], HORIZON, axis=1).max(axis=2)
    predicted = np.minimum(peaks, limits)[:, UNSCORED:-HORIZON]
    reclaimed = 1 - predicted.mean(axis=1).sum() / limits.sum()
    return 100 * reclaimed, 100 * (predicted < coming).mean()


def measure(trace, seeds, rates):
    job_p99 = _last_day(trace.use, lambda days: np.percentile(days, 99, axis=1))
    predictors = {
        "p95 + 10%": lambda machines: p95_plus_tenth(trace, machines),
        "max(5 sigma, p99)": lambda machines: five_sigma_or_p99(trace, machines, job_p99),
    }
    for rate in rates:
        name = DEFAULT if rate == 0.01 else f"tallyard, {100 * rate:g}%"
        predictors[name] = lambda machines, rate=rate: engine_peaks(trace, machines, rate)
    groupings = [trace.machines(seed) for seed in seeds]
    return {
        name: np.mean([score(trace, each, predict(each)) for each in groupings], axis=0)
        for name, predict in predictors.items()
    }


def plot(results, path):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    plt.rcParams["svg.hashsalt"] = "tallyard"
    figure, panels = plt.subplots(1, len(results), figsize=(10, 4), layout="constrained")
    for panel, (trace, scores) in zip(panels, results.items(), strict=True):
        ours = sorted(tuple(point) for name, point in scores.items() if "tallyard" in name)
        panel.plot([v for _, v in ours], [r for r, _ in ours], "o-", label="Tallyard, by rate set")
        for name, marker in (("p95 + 10%", "s"), ("max(5 sigma, p99)", "^")):
            panel.plot(*scores[name][::-1], marker, markersize=8, label=name)
        panel.plot(*TARGETS[trace][::-1], "kx", label="target")
        panel.set(title=trace, xlabel="violations, % of steps", ylabel="CPU reclaimed, % of limits")
        panel.set_xlim(left=0)
        panel.grid(alpha=0.3)
        panel.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds google2011-usage/ and bitbrains-usage/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--rates", type=float, nargs="*", default=[], help="beside the default")
    parser.add_argument("--traces", nargs="+", choices=TRACES, default=TRACES)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    results = {}
    for read in map(TRACES.get, arguments.traces):
        try:
            trace = read(arguments.data)
        except OSError as error:
            sys.exit(f"cannot read the trace: {error}")
        scores = measure(trace, arguments.seeds, sorted({0.01, *arguments.rates}))
        results[trace.name] = scores
        least, most = TARGETS[trace.name]
        for name, point in scores.items():
            labels = [f"{trace.name}, {name}: {what}, %" for what in ("reclaimed", "violations")]
            targets = dict(zip(labels, (at_least(least), at_most(most)), strict=True))
            report([dict(zip(labels, point, strict=True))], targets if name == DEFAULT else None)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
