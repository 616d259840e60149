"""An engine driven with structured-device events in their JSON form."""

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.ledger.invariants import check_ledger, replay_checked
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import dump, load

DRIVER = "ppu.example.com"
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, **attributes):
    typed = {key: {_TYPES[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed}


def request(name="r", count=1, *selectors, **fields):
    return {"name": name, "device_class": "ppu", "count": count, "selectors": selectors, **fields}


def wish(name, *requests, **fields):
    return {"name": name, "requests": requests, **fields}


def given(bind):
    return [each.device for allocation in bind.allocations for each in allocation.devices]


class DevicePool:
    """Each round is audited, and must equal that of an engine restored from a snapshot."""

    def __init__(self):
        self.engine, self._audited = Engine("default"), Ledger("default")
        self.send({"type": "device_class", "name": "ppu"})

    def send(self, *events):
        read = [event_from(event) for event in events]
        restored = Engine.of(load(dump(self.engine.ledger)))
        record = self.engine.round(0, read)
        assert _decisions(restored.round(0, read)) == _decisions(record)
        replay_checked(self._audited, record)
        check_ledger(self.engine.ledger)
        return list(record.commands)

    def node(self, name, devices, cpu=8, labels=None, **fields):
        up = {"type": "node_up", "node": name, "resources": {"cpu": cpu}, "labels": labels or {}}
        return self.send(up) + self.slice(name, devices, node=name, **fields)

    def slice(self, name, devices, **fields):
        listed = [device(f"d{n}") for n in range(devices)] if isinstance(devices, int) else devices
        identity = {"type": "device_slice", "name": name, "driver": DRIVER, "device_pool": name}
        return self.send(identity | {"devices": listed} | fields)

    def claim(self, name, *wishes, **fields):
        """The claim's one command."""
        [command] = self.ask(name, *wishes, **fields)
        return command

    def ask(self, name, *wishes, **fields):
        claim = {"type": "claim", "claim": name, "resources": {"cpu": 1}, "device_claims": wishes}
        return self.send(claim | fields)

    def release(self, name):
        return self.send({"type": "release", "claim": name})


def _decisions(record):
    return [command for command in record.commands if type(command).__name__ != "Pending"]
