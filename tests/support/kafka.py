"""A real Kafka for the whole test run, and workers on topics of each test's own."""

import os
import re
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from tallyard.kafka.connection import Connection
from tallyard.kafka.local_broker import BrokerMissing, LocalBroker, free_port
from tests.support.needs import TALLYARD, unavailable

PATIENCE_SECONDS = 120


def wait_for(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the first true value that `condition` gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def new_connection(brokers, **settings):
    return Connection(brokers, f"test-{uuid.uuid4().hex[:8]}", **settings)


def flags(kafka):
    return ["--brokers", kafka.brokers, "--prefix", kafka.prefix]


def run_tallyard(kafka, *arguments, stdin=None, check=True, env=None):
    done = subprocess.run(
        [*TALLYARD, *map(str, arguments), *flags(kafka)],
        input=stdin,
        env=env,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


class Worker:
    """A `tallyard worker` process."""

    def __init__(self, kafka, log: Path, *arguments, partitions=2, program=None, env=None):
        self.port, self.log = free_port(), log
        command = [*(program or [*TALLYARD, "worker"]), *flags(kafka), f"--web-port={self.port}"]
        command += [f"--partitions={partitions}", "--session-timeout-ms=3000", *arguments]
        self.process = self.launch(command, env)

    def launch(self, command, env):
        with self.log.open("ab") as out:
            return subprocess.Popen(command, stdout=out, stderr=out, env=env)

    def get(self, path):
        """The body of a route, or None unless it answers with 200."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as reply:
                return reply.read().decode()
        except OSError:
            return None

    def metric(self, name):
        """The value of `tallyard_<name>`; 0 while the worker does not answer."""
        found = re.search(f"^tallyard_{re.escape(name)} (.*)", self.get("/metrics") or "", re.M)
        return float(found[1]) if found else 0

    def wait_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return self.get("/ready")

        wait_for(is_ready, f"the worker that logs to {self.log}")
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Has `.address`. Set TALLYARD_TEST_BROKERS to use a `tallyard broker` that already runs."""
    if address := os.environ.get("TALLYARD_TEST_BROKERS"):
        yield SimpleNamespace(address=address)
        return
    local = LocalBroker(tmp_path_factory.mktemp("kafka"))
    try:
        local.start()
    except BrokerMissing as error:
        unavailable(str(error))
    yield local
    local.stop(kill=True)


@pytest.fixture
def kafka(broker):
    """A `Connection` with a prefix that no other test has."""
    return new_connection(broker.address)


@pytest.fixture
def start_worker(kafka, tmp_path):
    """`start_worker(*flags, ready=True, partitions=2)`; all are killed after the test."""
    workers = []

    def start(*arguments, ready=True, **options):
        workers.append(
            Worker(kafka, tmp_path / f"worker-{len(workers)}.log", *arguments, **options)
        )
        return workers[-1].wait_ready() if ready else workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log.read_text())
