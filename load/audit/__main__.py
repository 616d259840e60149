"""How fast `tallyard audit` is, beside the live run that wrote the journal.

python -m load.audit [--nodes 1000] [--events 100000] [--runs 3]

The live run is at its fastest: a worker that has started already works off a backlog.
"""

import asyncio
import gc
import json
import os
import time
from contextlib import redirect_stdout
from io import TextIOWrapper
from tempfile import TemporaryFile
from typing import NamedTuple

from load.common.kafka import parser_for, work_off, workload
from load.results import at_least, report
from rigs.kafka import flags, prepared, scratch, until_decided
from rigs.worker import default_worker
from tallyard.cli.running import run
from tallyard.formats.json_form import to_json
from tallyard.placement import warm_up


class Cost(NamedTuple):
    seconds: float
    own_cpu: float
    childrens_cpu: float


def live_run(brokers, directory, work):
    """Also gives what it costs to audit the filled pool, before the backlog is sent."""
    kafka = asyncio.run(prepared(brokers, work.fill))
    with default_worker(kafka, directory) as worker:
        worker.wait_ready()
        asyncio.run(until_decided(kafka))
        command("audit", *flags(kafka))  # Compiles the Avro readers.
        filled, _ = command("audit", *flags(kafka))
        return kafka, filled, asyncio.run(work_off(kafka, [worker], [work]))


def so_far():
    times = os.times()
    return Cost(time.perf_counter(), sum(times[:2]), sum(times[2:4]))


def less(whole, part):
    return Cost(*(a - b for a, b in zip(whole, part, strict=True)))


def command(name, *arguments):
    """What it costs, and what it prints. Python and the kernels are loaded."""
    gc.collect()
    with TextIOWrapper(TemporaryFile()) as out, redirect_stdout(out):
        began = so_far()
        try:
            run(name, [*map(str, arguments)])
        except SystemExit as end:
            assert not end.code, f"{name} failed"
        cost = less(so_far(), began)
        out.seek(0)
        return cost, out.read()


def measure(brokers, directory, given, seed):
    work = workload(given.nodes, given.events, seed)
    source, journal = directory / "events.jsonl", directory / "journal.jsonl"
    few, count = len(work.fill) + given.events // 10, len(work.fill) + given.events
    source.write_bytes(b"\n".join(map(to_json, [*work.fill, *work.churn][:few])))
    kafka, filled, live = live_run(brokers, directory, work)
    del work
    whole, verdict = command("audit", "--json", *flags(kafka))
    checks = {check["name"]: check for check in json.loads(verdict)["checks"]}
    assert checks["decisions"]["outcome"] == "passed", checks
    assert checks["inputs"]["detail"].startswith(f"{count:,} inputs"), checks
    simulate, printed = command("simulate", source, "--json")
    journal.write_text(printed)
    on_file, _ = command("audit", journal)
    audit = less(whole, filled)
    return {
        "worker, events/s": given.events / live.seconds,
        "audit of the topics, events/s": given.events / audit.seconds,
        "audit / worker": live.seconds / audit.seconds,
        "by CPU time, of the audit's busier process": live.cpu_seconds / max(audit[1:]),
        "by CPU time, of both its processes": live.cpu_seconds / sum(audit[1:]),
        "simulate, one event a round, events/s": few / simulate.seconds,
        "audit of its file, events/s": few / on_file.seconds,
        "audit of its file / simulate": simulate.seconds / on_file.seconds,
        "by CPU time, of that audit's busier process": simulate.own_cpu / max(on_file[1:]),
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--events", type=int, default=100_000, help="In the backlog.")
    given = parser.parse_args()
    warm_up()
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        runs = [measure(brokers, directory, given, seed) for seed in range(given.runs)]
    report(runs, {"audit / worker": at_least(1)})


if __name__ == "__main__":
    main()
