"""A worker as a process of its own."""

import re
import subprocess
import urllib.request
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from rigs.waiting import PATIENCE_SECONDS, wait_for
from tallyard.kafka.local_broker import free_port


class Worker:
    """A `tallyard worker` process."""

    def __init__(self, kafka, log: Path, *arguments, partitions=2, program=None, env=None, port=0):
        self.port, self.log = port or free_port(), log
        command = [*(program or [*TALLYARD, "worker"]), *flags(kafka), f"--web-port={self.port}"]
        command += [f"--partitions={partitions}", "--session-timeout-ms=3000", *arguments]
        self.process = self.launch(command, env)

    def launch(self, command, env):
        with self.log.open("ab") as out:
            return subprocess.Popen(command, stdout=out, stderr=out, env=env)

    def get(self, path, seconds=10):
        """The body of a route, or None unless it answers with 200."""
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{self.port}{path}", None, seconds
            ) as reply:
                return reply.read().decode()
        except (OSError, HTTPException):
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


@contextmanager
def default_worker(kafka, directory, partitions=1):
    """With no setting changed."""
    log = directory / "workers.log"
    worker = Worker(kafka, log, "--session-timeout-ms=6000", partitions=partitions)
    try:
        yield worker
    finally:
        worker.kill()
