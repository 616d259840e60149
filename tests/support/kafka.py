"""A real Kafka for the whole test run, and workers on topics of each test's own."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import flags, new_connection
from rigs.waiting import PATIENCE_SECONDS
from rigs.worker import Worker
from tallyard.kafka.local_broker import BrokerMissing, LocalBroker
from tests.support.needs import unavailable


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
