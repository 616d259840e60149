"""Drives one pool's engine with JSON-like events, and checks every round."""

import json

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.json_form import to_json
from tallyard.ledger import snapshot
from tallyard.ledger.invariants import check_ledger, replay_checked
from tallyard.ledger.ledger import Ledger
from tests.support.oracle import plain_engine

PPU, GPU = "alibabacloud.com/ppu", "nvidia.com/gpu"


class Commands(list):
    def of(self, kind, **fields):
        return [c for c in self if c["type"] == kind and fields.items() <= c.items()]

    def one(self, kind, **fields):
        (command,) = self.of(kind, **fields)
        return command

    def claims(self, kind):
        return [command["claim"] for command in self.of(kind)]

    @property
    def kinds(self):
        return [command["type"] for command in self]


class Pool:
    """Each round must replay cleanly and, with `restore`, be decided the same by an engine that
    has just been restored from a snapshot, and by the plain scheduler."""

    def __init__(self, restore=True, **settings):
        self.engine = Engine("default")
        self.ledger = self.engine.ledger
        self.follower = Ledger("default")
        self.restore = restore
        self.records = []
        if settings:
            self.send({"type": "pool", **settings})

    def send(self, *events, time=0):
        return self.round([event_from(event) for event in events], time)

    def round(self, events, time=0):
        saved = snapshot.dump(self.ledger) if self.restore else None
        record = self.engine.round(time, events)
        for twin in (Engine.of, plain_engine) if saved else ():
            again = twin(snapshot.load(saved)).round(time, events)
            assert (again.commands, again.notes) == (record.commands, record.notes), twin.__name__
        replay_checked(self.follower, record)
        check_ledger(self.ledger)
        self.records.append(record)
        return Commands(json.loads(to_json(record.commands)))

    def node(self, name, resources, time=0, **fields):
        return self.send(node(name, resources, **fields), time=time)

    def claim(self, name, resources, time=0, **fields):
        return self.send(claim(name, resources, **fields), time=time)

    def release(self, *names, time=0):
        return self.send(*map(release, names), time=time)

    def role(self, name, **fields):
        return self.send({"type": "role", "role": name, **fields})

    def ack(self, name, ok=True, step="prebind", attempt=1, time=0):
        return self.send(ack(name, ok, step, attempt), time=time)

    def subscribe(self, framework, *roles, **fields):
        return self.send({"type": "subscribe", "framework": framework, "roles": roles, **fields})

    def tick(self, time):
        return self.send({"type": "tick"}, time=time)


def node(name, resources, **fields):
    return {"type": "node_up", "node": name, "resources": resources, **fields}


def claim(name, resources, **fields):
    return {"type": "claim", "claim": name, "resources": resources, **fields}


def release(name):
    return {"type": "release", "claim": name}


def ack(name, ok=True, step="prebind", attempt=1):
    return {"type": "ack", "claim": name, "attempt": attempt, "step": step, "ok": ok}


def grouped_links(*groups):
    """A topology in which each group of devices is closely linked."""
    devices = range(sum(map(len, groups)))
    near = {(a, b) for group in groups for a in group for b in group}
    rows = [[0 if a == b else 100 if (a, b) in near else 10 for b in devices] for a in devices]
    return {GPU: {"links": rows}}
