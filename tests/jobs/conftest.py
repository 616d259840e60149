import asyncio
import json
import subprocess

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import flags, new_connection
from rigs.node import Agent
from rigs.waiting import PATIENCE_SECONDS, wait_for
from rigs.worker import Worker
from tallyard.client import BlockingClient
from tallyard.kafka.journal import current_ledgers
from tallyard.placement import warm_up
from tests.kafka.helpers import journal
from tests.support.rounds import PPU


class Lab:
    """A worker and two agents, each node with two devices."""

    def __init__(self, kafka, directory):
        self.kafka, self._directory = kafka, directory
        warm_up()  # Or a command would give up waiting for the worker to compile its kernels.
        self.start_worker().wait_ready()
        self.agents = [self._agent(number) for number in (1, 2)]
        self.send({"type": "pool", "grace_ms": 5000})
        wait_for(lambda: len(getattr(self.ledger(), "nodes", ())) == 2)

    def _agent(self, number):
        ports = [[23000 + 100 * number, 23099 + 100 * number]]
        resources = json.dumps({"cpu": 4, PPU: 2, "ports": ports})
        return Agent(self.kafka, self._directory, f"n{number}", resources)

    def start_worker(self):
        self.worker = Worker(self.kafka, self._directory / "worker.log", partitions=1)
        return self.worker

    def start(self, command, *arguments, **options):
        words = [*TALLYARD, *command.split(), *flags(self.kafka), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, text=True, **pipes, **options)

    def __call__(self, *arguments, status=0, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE_SECONDS)
            finally:
                process.kill()
        assert process.returncode == status and "Traceback" not in err, err
        return out, err

    def send(self, *events):
        with BlockingClient(self.kafka) as client:
            client.send(*events)

    def ledger(self):
        return asyncio.run(current_ledgers(self.kafka)).get("default")

    def records(self):
        return asyncio.run(journal(self.kafka))

    def wait_empty(self):
        ledger = wait_for(lambda: (now := self.ledger()) and not now.jobs and now)
        assert not ledger.claims and not ledger.task_of
        for node in ledger.nodes.values():
            assert node.room.banks[PPU].load == [0, 0]
            assert node.room.ports == node.spec.resources.ports


@pytest.fixture(scope="module")
def shared_lab(broker, tmp_path_factory):
    lab = Lab(new_connection(broker.address), tmp_path_factory.mktemp("lab"))
    yield lab
    lab.worker.kill()
    for agent in lab.agents:
        agent.close()
        assert "Traceback" not in agent.log.read_text()


@pytest.fixture
def lab(shared_lab, tmp_path, monkeypatch):
    """Jobs are submitted from the test's directory. After it, every device must be free."""
    monkeypatch.chdir(tmp_path)
    yield shared_lab
    left = list(shared_lab.ledger().jobs)
    shared_lab.send(*({"type": "cancel", "job": name} for name in left))
    shared_lab.wait_empty()
    assert not left
