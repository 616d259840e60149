"""Workers, and the faults that strike them."""

import asyncio
import multiprocessing
import os
import random
import signal
import time
from itertools import count

import psutil

from load.chaos.producer import PARTITIONS
from rigs.checkout import TALLYARD
from rigs.kafka import is_decided
from rigs.keys import new_keys
from rigs.waiting import wait_for
from rigs.worker import Worker
from tallyard.kafka.local_broker import free_port

FAULTS = (
    "kill",
    "kill_before_commit",
    "zombie",
    "zombie_with_decided_rounds",
    "zombie_in_transaction",
    "terminate",
)


class ForkedWorker(Worker):
    """Forked from a process that has imported all that it needs, which is most of starting."""

    def launch(self, command, env):
        return Forked(command[len(TALLYARD) + 1 :], self.log, env)


class Forked:
    """The part of `subprocess.Popen` that a `Worker` uses."""

    def __init__(self, arguments, log, env):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["load.chaos.worker", "load.chaos.checks", "psutil"])
        self._process = context.Process(target=_work, args=(arguments, log, env))
        log.touch()
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


def _work(*arguments):
    from load.chaos import worker

    worker.work(*arguments)


class Cluster:
    """Each fault is a method, and returns once its victim is on its way back."""

    def __init__(self, kafka, directory, workers, fencing, seed, old_release=None):
        """With the environment of an `old_release`, all workers are of that at first."""
        self.kafka, self.random = kafka, random.Random(seed)
        self._env = {} if fencing else {"CHAOS_NO_FENCING": "1"}
        self._key, self.public_key = new_keys(directory)
        self._logs = (directory / f"worker-{number}.log" for number in count())
        self.workers = [self._start(free_port(), old_release) for _ in range(workers)]

    def _start(self, port, old_release=None):
        flags = ["--snapshot-every=300", "--session-timeout-ms=2000"]
        kind = Worker if old_release else ForkedWorker
        flags += [] if old_release else ["--json-commands", f"--signing-key={self._key}"]
        env, log = old_release or self._env, next(self._logs)
        return kind(self.kafka, log, *flags, partitions=PARTITIONS, env=env, port=port)

    def old_workers(self):
        return [worker for worker in self.workers if not isinstance(worker, ForkedWorker)]

    def _wait(self, condition, what, spare=None):
        def holds():
            for worker in self.workers:
                if worker is not spare and worker.process.poll() is not None:
                    last_words = worker.log.read_text().splitlines()[-1]
                    refused = worker in self.old_workers() and "later version" in last_words
                    where = f"{worker.log.name}, status {worker.process.poll()}"
                    assert refused, f"a worker stopped by itself: {where}: {last_words}"
                    self.workers[self.workers.index(worker)] = self._start(worker.port)
            return condition() or time.sleep(0.15)

        return wait_for(holds, what)

    def wait_until_ready(self):
        self._wait(lambda: all(worker.get("/ready") for worker in self.workers), "all to be ready")

    def upgrade(self):
        """Replaces an old worker, and lets both versions work side by side for a while."""
        self.wait_until_ready()
        for worker in self.old_workers()[:1]:
            self._replace(worker, signal.SIGTERM)
        self.wait_until_ready()
        time.sleep(3)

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
        self.workers[self.workers.index(worker)] = self._start(worker.port)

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

    def wait_until_decided(self):
        # Twice in a row, as an event that is passed on is new input for its pool's partition.
        self._wait(lambda: all(asyncio.run(is_decided(self.kafka)) for _ in "12"), "the last round")

    def close(self):
        for worker in self.workers:
            worker.kill()
