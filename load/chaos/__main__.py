"""Workers under steady load on real brokers, struck by one fault after another.

python -m load.chaos [--faults 500] [--broker-nodes 3] [--seed 0] [--referee PROGRAM]
"""

import argparse
import asyncio
import random
import shutil
import sys
import time
from collections import Counter
from itertools import cycle, islice

from load.chaos import brokers
from load.chaos.checks import check_all
from load.chaos.cluster import FAULTS, Cluster
from load.chaos.producer import PARTITIONS, Load
from load.chaos.traffic import SENDER
from load.chaos.watch import Watch
from rigs.kafka import new_connection, scratch
from rigs.prometheus import Prometheus
from rigs.releases import first_release_environment
from tallyard.kafka.connection import FROM
from tallyard.kafka.topics import ensure_optional_topics, ensure_topics

OUTAGE_EVERY = 200


def run(faults, given):
    """Returns what went wrong."""
    old_release = first_release_environment() if "upgrade" in faults else None
    with scratch(given.brokers, given.broker_nodes, brokers.SETTINGS) as (
        directory,
        address,
        local,
    ):
        kafka = new_connection(address)
        asyncio.run(ensure_topics(kafka, partitions=PARTITIONS))
        asyncio.run(ensure_optional_topics(kafka, [FROM + SENDER]))
        cluster = Cluster(
            kafka, directory, given.workers, not given.no_fencing, given.seed, old_release
        )
        nodes, load = (
            local and brokers.Brokers(kafka, local, cluster.random),
            Load(kafka, given.seed),
        )
        try:
            with Prometheus(directory, [worker.port for worker in cluster.workers]) as prometheus:
                cluster.wait_until_ready()
                watch = Watch(cluster, prometheus)
                watch.start()
                load.start()
                problems = _strike(cluster, nodes, load, faults)
                watch.finishing.set()
                watch.join()
        finally:
            load.finishing.set()
            cluster.close()
            if given.keep:
                shutil.copytree(directory, given.keep, ignore=shutil.ignore_patterns("data"))
        print(f"{time.strftime('%X')} checking the topics", flush=True)
        found, rounds, commands = check_all(
            kafka, load.acknowledged, directory, given.referee, cluster.public_key
        )
        if given.keep:
            shutil.copy(directory / "journal.jsonl", given.keep)
        if problems:
            for worker in cluster.workers:
                print(*worker.log.read_text().splitlines()[-15:], "", sep="\n", file=sys.stderr)
    print(f"{len(load.acknowledged):,} events, {rounds:,} rounds, {commands:,} commands")
    _print_stalls(load.stalls, nodes.outages if nodes else [])
    return problems + found + watch.unreported(load.stalls)


def _strike(cluster, nodes, load, faults):
    struck = Counter()
    try:
        for number, fault in enumerate(faults, 1):
            if not cluster.old_workers():
                load.upgraded.set()
            print(f"{time.strftime('%X')} fault {number} of {len(faults)}: {fault}", flush=True)
            getattr(cluster if hasattr(cluster, fault) else nodes, fault)()
            struck[fault] += 1
            assert load.error is None, f"the producer failed: {load.error!r}"
        if nodes:
            nodes.wait_until_whole()
        cluster.victim()
        load.finishing.set()
        load.join()
        assert load.error is None, f"the producer failed: {load.error!r}"
        cluster.wait_until_decided()
    except AssertionError as error:
        return [str(error)]
    finally:
        print(f"{struck.total()} faults:", ", ".join(f"{n} {name}" for name, n in struck.items()))
    return []


def _print_stalls(stalls, outages):
    def is_of_outage(stall):
        return any(stall.start < end and start < stall.end for start, end in outages)

    for title, wanted in (("while most brokers were up", False), ("in an outage", True)):
        if found := [stall for stall in stalls if is_of_outage(stall) == wanted]:
            longest = max(found, key=lambda stall: stall.seconds)
            began = time.strftime("%X", time.localtime(longest.start))
            print(f"the longest stall {title}: {longest.seconds:.1f} s, from {began}")


def _plan(given):
    if given.only:
        return [given.only] * given.faults
    # A broker takes several times as long to come back as a worker, so it is struck less often.
    kinds = [kind for one in brokers.FAULTS for kind in (*FAULTS, one)]
    upgrade = ["upgrade", "kill", *["upgrade"] * (given.workers - 1)] * given.upgrade
    outages = ["outage"] * (given.faults // OUTAGE_EVERY)
    rest = [*islice(cycle(kinds), max(0, given.faults - len(upgrade) - len(outages))), *outages]
    random.Random(given.seed).shuffle(rest)
    return upgrade + rest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--referee", help="A Python program that judges a journal in JSON lines.")
    parser.add_argument("--no-fencing", action="store_true", help="To see the checks fail.")
    parser.add_argument(
        "--no-upgrade", dest="upgrade", action="store_false", help="Start with today's workers."
    )
    parser.add_argument("--keep", help="A new folder for the logs and the journal.")
    parser.add_argument(
        "--only",
        choices=(*FAULTS, *brokers.FAULTS, "outage"),
        help="Strike with this kind of fault alone.",
    )
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--broker-nodes", type=int, default=3)
    parser.add_argument("--brokers", help="Use this Kafka, which cannot be struck.")
    given = parser.parse_args()
    faults = _plan(given)
    if given.brokers and not set(faults) <= set(FAULTS):
        parser.error("a Kafka given with --brokers cannot be struck: choose faults with --only")
    problems = run(faults, given)
    print(*(f"FAILED: {problem}" for problem in problems) if problems else ["passed"], sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
