"""What this machine has, as a `node_up`."""

import json
import os
import shutil
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import psutil
from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.model.events import Invalid, NodeUp
from tallyard.model.ports import port_mask
from tallyard.model.quantities import UNIT
from tallyard.model.resources import UNMEASURED, Measures, Resources
from tallyard.model.values import excerpt
from tallyard.reporter.devices import Devices

DEFAULT_PORTS = port_mask([[31000, 32000]])
"""As in Mesos; below the range from which Linux picks ports itself."""


@dataclass(frozen=True)
class Machine:
    name: str
    pool: str
    disk_of: Path
    overrides: Measures = UNMEASURED
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()

    def describe(self, devices: Devices | None) -> NodeUp:
        """An override replaces what is detected of that resource alone; 0 withholds it."""
        amounts, topology = detect(self.disk_of), {}
        if devices:
            amounts[devices.resource] = len(devices.cards) * UNIT
            given = self.overrides.amounts.get(devices.resource, amounts[devices.resource])
            if given == amounts[devices.resource]:
                topology[devices.resource] = devices.wiring
        ports = self.overrides.ports or DEFAULT_PORTS
        resources = Resources.of(amounts | self.overrides.amounts, ports)
        event = event_from(
            {
                "type": "node_up",
                "pool": self.pool,
                "node": self.name,
                "resources": resources,
                "reservations": dict(self.overrides.reserved),
                "labels": self.labels,
                "taints": self.taints,
            }
        )
        if isinstance(event, Invalid):
            raise TallyardError(f"this node cannot be described: {event.reason}")
        assert isinstance(event, NodeUp)
        return replace(event, topology=topology)


def detect(disk_of: Path) -> dict[str, int]:
    existing = next(path for path in (disk_of, *disk_of.absolute().parents) if path.exists())
    return {
        "cpu": len(os.sched_getaffinity(0)) * UNIT,
        "memory": psutil.virtual_memory().total * UNIT,
        "disk": shutil.disk_usage(existing).total * UNIT,
    }


def parse_resources(text: str) -> Measures:
    try:
        is_json = text.lstrip().startswith("{")
        return Measures.parse(json.loads(text, parse_float=Decimal) if is_json else text)
    except (ValueError, RecursionError) as error:
        raise TallyardError(f"--resources: {error}") from None


def parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise TallyardError(f"--label: {excerpt(text)} is not KEY=VALUE")
    return key, value


def parse_taint(text: str) -> dict[str, str]:
    pair, colon, effect = text.rpartition(":")
    if not colon:
        raise TallyardError(f"--taint: {excerpt(text)} is not KEY[=VALUE]:EFFECT")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
