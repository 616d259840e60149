"""A node's agent as a process of its own."""

import signal
import subprocess
from contextlib import closing

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from rigs.waiting import wait_for
from tallyard.reporter.processes import send_signal
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor


class Agent:
    """A `tallyard node --run` process, on loopback."""

    def __init__(self, kafka, directory, name, resources, *arguments, env=None):
        self.name, self.state_dir, self.log = name, directory / name, directory / f"{name}.log"
        self._command = [*TALLYARD, "node", *flags(kafka), "--run", f"--name={name}"]
        self._command += [f"--resources={resources}", f"--state-dir={self.state_dir}"]
        self._command += ["--address=127.0.0.1", "--cgroup=off", "--claims-only", *arguments]
        self._env, self._starts = env, 0
        self.start()

    def start(self):
        with self.log.open("ab") as out:
            self.process = subprocess.Popen(self._command, stdout=out, stderr=out, env=self._env)
        self._starts = self.log.read_text().count("is ready") + 1
        return self

    def wait_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count("is ready") >= self._starts

        wait_for(is_ready, f"the agent that logs to {self.log}")
        return self

    def kill(self):
        """Its runs go on."""
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        for lock in self.state_dir.glob("*/lock"):
            with closing(Store(lock.parent)) as store:
                for run in Supervisor(store, None).live():
                    send_signal(run.members(), signal.SIGKILL)
