"""A two-node PyTorch job under a bare `torchrun` is revoked for an owner, and still finishes.

It must end with the very weights of the same job left alone. The nodes are two agents on this
machine, each with one declared device that nothing uses: training is on the CPU, over gloo.
PyTorch listens on every address, so this runs, as root, in a network namespace with only loopback.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from load.common.loopback import confine_to_loopback
from load.results import report
from rigs.checkout import TALLYARD
from rigs.kafka import new_connection, scratch
from rigs.node import Agent
from rigs.waiting import wait_for
from rigs.worker import default_worker

TRAIN = Path(__file__).with_name("train.py")


def scene(kafka, folder, torchrun, steps):
    def tallyard(*words, cwd=folder):
        command = [*TALLYARD, *map(str, words)]
        settings = {"TALLYARD_BROKERS": kafka.brokers, "TALLYARD_PREFIX": kafka.prefix}
        env = os.environ | settings
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def train(name, *options):
        (home := folder / name).mkdir()
        shape = ["--nodes=2", "--gpus=1", "--role=guest", "--tier=lent", f"--name={name}"]
        loopback = "--env=GLOO_SOCKET_IFNAME=lo"
        return tallyard("run", *shape, loopback, *options, "--", torchrun, TRAIN, steps, cwd=home)

    tallyard("role", "set", "owner", "--guarantee=nvidia.com/gpu=2")
    [expected] = set(re.findall("weights .*", train("alone", "--wait")))

    train("revoked")
    output = folder / "revoked/revoked.0.out"
    wait_for(lambda: output.exists() and "under way" in output.read_text(), "the training")
    began = time.monotonic()
    tallyard("run", "--wait", "--role=owner", "--gpus=1", "true")
    owner_waited = time.monotonic() - began
    said = tallyard("logs", "--follow", "revoked")
    print(said, tallyard("history", "revoked"), sep="\n")

    [saved] = re.findall(r"saved step (\d+)", said)
    assert all(f"rank {rank} of 2, restart 1, step {saved}" in said for rank in (0, 1))
    assert re.findall("weights .*", said) == [expected] * 2, "it differs from the job left alone"
    assert '"state":"succeeded"' in tallyard("queue", "--ended", "--json", "revoked")
    tallyard("audit")
    return {"step of the checkpoint": int(saved), "the owner's job, in all, s": owner_waited}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--torchrun", default=shutil.which("torchrun"), help="its path")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    if not options.torchrun:
        sys.exit("This needs PyTorch: put torchrun on the PATH, or give --torchrun.")
    confine_to_loopback()
    with scratch() as (folder, brokers, _), ExitStack() as stack:
        kafka = new_connection(brokers)
        stack.enter_context(default_worker(kafka, folder)).wait_ready()
        for name in ("n1", "n2"):
            stack.enter_context(closing(Agent(kafka, folder, name, "gpus:1"))).wait_ready()
        report([scene(kafka, folder, os.path.abspath(options.torchrun), options.steps)])


if __name__ == "__main__":
    main()
