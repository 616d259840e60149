"""`tallyard kubernetes` as a process of its own."""

import subprocess

from rigs.waiting import wait_for


class Bridge:
    def __init__(self, command, log):
        self._log = log
        with log.open("wb") as out:
            self.process = subprocess.Popen(command, stdout=out, stderr=out)

    def log(self):
        return self._log.read_text()

    def wait_for_line(self, text):
        def has_said():
            assert self.process.poll() is None, self.log()
            return text in self.log()

        wait_for(has_said, f"the bridge to say {text!r}")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
