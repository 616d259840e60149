"""Workers under steady load on a real broker, struck by one fault after another.

python -m load.chaos [--faults 210] [--seed 0] [--referee PROGRAM] [--no-fencing]
"""

import argparse
import asyncio
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from itertools import count, cycle, islice

import psutil

from load.chaos_checks import check_all
from load.kafka_rig import is_decided, scratch
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.simulation.synthetic import Churn, ppu_node
from tests.support.kafka import Worker, new_connection, wait_for
from tests.support.needs import TALLYARD

PARTITIONS = 3
POOLS = ("a", "b", "c", "d", "e", "f")
FAULTS = (
    "kill",
    "kill_before_commit",
    "zombie",
    "zombie_with_decided_rounds",
    "zombie_in_transaction",
    "terminate",
    "restart_broker",
)


class Load(threading.Thread):
    """About 60 events a second. One pool's always go to the wrong partition."""

    def __init__(self, kafka, seed):
        super().__init__(daemon=True)
        self.kafka, self.acknowledged, self.error = kafka, {}, None
        self.churns = [Churn(6, seed + number, pool) for number, pool in enumerate(POOLS)]
        self.finishing, self._ids = threading.Event(), count()
        home = partition_of(POOLS[0], PARTITIONS)
        self._keys = {POOLS[0]: next(p for p in POOLS if partition_of(p, PARTITIONS) != home)}

    def run(self):
        try:
            asyncio.run(self._produce())
        except Exception as error:
            self.error = error

    async def _produce(self):
        sender = Sender(self.kafka)
        await self._send(sender, [event for churn in self.churns for event in churn.fill()])
        while not self.finishing.is_set():
            await self._send(sender, [event for c in self.churns for event in self._step(c)])
            await asyncio.sleep(0.1)
        await sender.close()

    def _step(self, churn):
        if churn.random.random() > 0.01:
            return [churn.next()]
        node = ppu_node(churn.random.randrange(churn.nodes), churn.pool)
        return [{"type": "node_down", "pool": churn.pool, "node": node["node"]}, node]

    async def _send(self, sender, fields):
        events = [event_from(one | {"id": f"e{next(self._ids)}"}) for one in fields]
        messages = [sender.prepare(event) for event in events]
        messages = [m._replace(pool=self._keys.get(m.pool, m.pool)) for m in messages]
        for attempt in range(1, 200):
            try:
                await sender.send(messages)
            except TallyardError:
                await asyncio.sleep(0.5)
            else:
                self.acknowledged |= {event.id: attempt for event in events}
                return
        raise AssertionError("the broker stayed away")


class ForkedWorker(Worker):
    """Forked from a process that has imported all that it needs, which is most of starting."""

    def launch(self, command, env):
        return Forked(command[len(TALLYARD) + 1 :], self.log, env)


class Forked:
    """The part of `subprocess.Popen` that a `Worker` uses."""

    def __init__(self, arguments, log, env):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["load.chaos_worker", "load.chaos_checks", "psutil"])
        self._process = context.Process(target=_work, args=(arguments, log, env))
        log.touch()
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _work(*arguments):
    from load import chaos_worker

    chaos_worker.work(*arguments)


class Cluster:
    """Each fault is a method, and returns once its victim is on its way back."""

    def __init__(self, kafka, broker, directory, workers, fencing, seed):
        self.kafka, self.broker, self.directory = kafka, broker, directory
        self.random = random.Random(seed)
        self._env = {} if fencing else {"CHAOS_NO_FENCING": "1"}
        self._logs = (directory / f"worker-{number}.log" for number in count())
        self.workers = [self._start() for _ in range(workers)]

    def _start(self):
        flags = ("--snapshot-every=300", "--session-timeout-ms=2000")
        log = next(self._logs)
        return ForkedWorker(self.kafka, log, *flags, partitions=PARTITIONS, env=self._env)

    def _wait(self, condition, what, spare=None):
        def holds():
            for worker in self.workers:
                assert worker is spare or worker.process.poll() is None, (
                    f"a worker stopped by itself: {worker.log.read_text().splitlines()[-1]}"
                )
            return condition()

        return wait_for(holds, what)

    def victim(self):
        """One that is committing rounds. Others may still be starting or recovering."""
        worker = self._wait(
            lambda: (one := self.random.choice(self.workers)).metric("partitions_ready") and one,
            "a worker with a partition",
        )
        time.sleep(self.random.uniform(0, 0.5))
        return worker

    def _replace(self, worker, blow):
        worker.process.send_signal(blow)
        self._wait(lambda: worker.process.poll() is not None, "a worker to end", spare=worker)
        self.workers[self.workers.index(worker)] = self._start()

    def kill(self):
        self._replace(self.victim(), signal.SIGKILL)

    def kill_before_commit(self):
        self._replace(self.victim(), signal.SIGUSR1)

    def terminate(self):
        worker = self.victim()
        self._replace(worker, signal.SIGTERM)
        assert worker.process.poll() == 0, worker.log.read_text()

    def zombie(self, blow=signal.SIGSTOP):
        worker = self.victim()
        others = [other for other in self.workers if other is not worker]
        worker.process.send_signal(blow)
        status = psutil.Process(worker.process.pid).status
        self._wait(lambda: status() == psutil.STATUS_STOPPED, "a worker to stop")
        self._wait(
            lambda: sum(other.metric("partitions_ready") for other in others) == PARTITIONS,
            "the others to take over",
        )
        time.sleep(self.random.uniform(0.2, 0.6))
        worker.process.send_signal(signal.SIGCONT)

    def zombie_with_decided_rounds(self):
        self.zombie(signal.SIGUSR2)

    def zombie_in_transaction(self):
        self.zombie(signal.SIGHUP)

    def restart_broker(self):
        # A worker that cannot reach Kafka when it starts says so and exits.
        self._wait(lambda: all(worker.get("/ready") for worker in self.workers), "all to be ready")
        self.broker.stop(kill=self.random.random() < 0.5)
        self.broker.start()

    def wait_until_decided(self):
        # Twice in a row, as an event that is passed on is new input for its pool's partition.
        self._wait(lambda: all(asyncio.run(is_decided(self.kafka)) for _ in "12"), "the last round")

    def close(self):
        for worker in self.workers:
            worker.kill()


def run(faults, *, workers=3, seed=0, fencing=True, referee=None, brokers=None, keep=None):
    """Returns what went wrong."""
    with scratch(brokers) as (directory, address, broker):
        kafka = new_connection(address)
        asyncio.run(ensure_topics(kafka, partitions=PARTITIONS))
        cluster, load = Cluster(kafka, broker, directory, workers, fencing, seed), Load(kafka, seed)
        load.start()
        try:
            problems = _strike(cluster, load, faults)
        finally:
            load.finishing.set()
            cluster.close()
        print(f"{time.strftime('%X')} checking the topics", flush=True)
        found, rounds, commands = check_all(kafka, load.acknowledged, directory, referee)
        if keep:
            shutil.copytree(directory, keep, ignore=shutil.ignore_patterns("kafka"))
        if problems:
            for worker in cluster.workers:
                print(*worker.log.read_text().splitlines()[-15:], "", sep="\n", file=sys.stderr)
    print(f"{len(load.acknowledged):,} events, {rounds:,} rounds, {commands:,} commands")
    return problems + found


def _strike(cluster, load, faults):
    struck = Counter()
    try:
        for number, fault in enumerate(faults, 1):
            print(f"{time.strftime('%X')} fault {number} of {len(faults)}: {fault}", flush=True)
            getattr(cluster, fault)()
            struck[fault] += 1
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=210)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--referee", help="A Python program that judges a journal in JSON lines.")
    parser.add_argument("--no-fencing", action="store_true", help="To see the checks fail.")
    parser.add_argument("--keep", help="A new folder for the workers' logs and the journal.")
    given = parser.parse_args()
    # A broker takes several times as long to come back as a worker, so it is struck less often.
    faults = list(islice(cycle(FAULTS + FAULTS[:-1] * 3), given.faults))
    random.Random(given.seed).shuffle(faults)
    problems = run(
        faults,
        seed=given.seed,
        fencing=not given.no_fencing,
        referee=given.referee,
        keep=given.keep,
    )
    print(*(f"FAILED: {problem}" for problem in problems) if problems else ["passed"], sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
