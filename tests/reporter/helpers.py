import asyncio
import os
import time

import psutil

from tallyard.client import Attempt
from tallyard.model.commands import Bind
from tallyard.model.resources import Resources
from tests.kafka.helpers import eventually

SPIN = "while :; do :; done"


def shell(script, *arguments):
    return ("sh", "-c", script, *map(str, arguments))


def bind(claim, command, seq=1, resources=None, **fields):
    usual = {"pool": "default", "time": 0, "attempt": 1, "node": "n1", "role": "*"}
    terms = {"tier": "firm", "basis": "share", "resources": Resources.parse(resources or {})}
    return Bind(claim=claim, seq=seq, command=command, **(usual | terms | fields))


async def start(supervisor, grant):
    await supervisor.bind(Attempt(grant.pool, grant.claim, grant.node, grant.attempt, grant))
    return supervisor.runs[-1]


async def written(path):
    """The file's text, once it has a whole line."""
    await eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    return path.read_text()


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def cores_used(pid, seconds):
    process = psutil.Process(int(pid))
    before, began = sum(process.cpu_times()[:2]), time.monotonic()
    await asyncio.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began)


async def until_it_uses(pid, cores):
    async def uses_that():
        return await cores_used(pid, 0.5) > cores

    await eventually(uses_that)


def is_paused(pid):
    return psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED


class Tool:
    """A card is `index, uuid, ECC errors[, MIG mode]`. It knows no field of remapped rows."""

    def __init__(self, directory, monkeypatch, name, count, topology):
        self.cards, self.fault = directory / f"{name}.cards", directory / f"{name}.fault"
        self.show(*(f"{n}, GPU-{name[0]}{n}, 0" for n in range(count)))
        self.fault.touch()
        (directory / f"{name}.topo").write_text(topology)
        kind = "ppu" if name == "ppu-smi" else "gpu"
        script = f"""
            . "$0.fault"
            case "$*" in
              "topo -m") cat "$0.topo";;
              *remapped*) echo 'Field is not a valid field to query.'; exit 2;;
              *--id=*) grep "${{3#--id=}}," "$0.cards" || exit 6;;
              --query-{kind}=*ecc*mig*) cat "$0.cards";;
              --query-{kind}=*ecc*) cut -d, -f1-3 "$0.cards";;
              --query-{kind}=*mig*) cut -d, -f1,2,4 "$0.cards";;
              --query-{kind}=*) cut -d, -f1,2 "$0.cards";;
            esac"""
        (directory / name).write_text(f"#!/bin/sh{script}\n")
        (directory / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")

    def show(self, *cards):
        self.cards.write_text("".join(f"{c}{', [N/A]' * (c.count(',') < 3)}\n" for c in cards))
