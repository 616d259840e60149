"""What this machine has, as a `node_up`."""

import json
import os
import re
import shutil
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.model.events import Invalid, NodeUp
from tallyard.model.ports import port_mask
from tallyard.model.quantities import UNIT
from tallyard.model.resources import UNMEASURED, Measures, Resources
from tallyard.model.topology import Wiring
from tallyard.model.values import excerpt
from tallyard.reporter.devices import Detector, Devices

DEFAULT_PORTS = port_mask([[31000, 32000]])
"""As in Mesos; below the range from which Linux picks ports itself."""


_MESOS_NAMES = {"cpus": "cpu", "mem": "memory", "gpus": "nvidia.com/gpu"}
_NAMES_PORTS = re.compile(r"(?:^|;)\s*ports\s*[(:]")


class Overrides(NamedTuple):
    given: Measures = UNMEASURED
    has_ports: bool = False
    """`given` cannot tell an empty list of ports from no list."""


@dataclass(frozen=True)
class Machine:
    name: str
    pool: str
    disk_of: Path
    overrides: Overrides = field(default_factory=Overrides)
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()
    address: str | None = None

    def doubt(self, detector: Detector, devices: Devices | None) -> str | None:
        """Why the node cannot be described: with a guess of no devices, it could shrink."""
        given = self.overrides.given.amounts
        for resource, trouble in detector.troubles.items():
            if devices is None and resource not in given:
                return (
                    f"{trouble}; so this node's devices are not known. Mend it, or give "
                    f"""--resources '{{"{resource}": 0}}' to go without them"""
                )
        return None

    def describe(self, devices: Devices | None) -> NodeUp:
        """An override replaces what is detected of that resource alone; 0 withholds it."""
        amounts, topology, given = detect(self.disk_of), {}, self.overrides.given
        if devices:
            amounts[devices.resource] = len(devices.cards) * UNIT
            count = (amounts | given.amounts)[devices.resource] // UNIT
            if count and count == len(devices.cards):
                topology[devices.resource] = devices.wiring
            elif 0 < count < len(devices.cards):
                topology[devices.resource] = Wiring(names=devices.wiring.names[:count])
        ports = given.ports if self.overrides.has_ports else DEFAULT_PORTS
        resources = Resources.of(amounts | given.amounts, ports)
        event = event_from(
            {
                "type": "node_up",
                "pool": self.pool,
                "node": self.name,
                "resources": resources,
                "reservations": dict(given.reserved),
                "labels": self.labels,
                "taints": self.taints,
                "address": self.address,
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


def parse_resources(text: str) -> Overrides:
    try:
        if not text.lstrip().startswith("{"):
            return Overrides(Measures.parse(text), bool(_NAMES_PORTS.search(text)))
        written = json.loads(text, parse_float=Decimal)
        for mesos, name in _MESOS_NAMES.items():
            if mesos in written:  # It would be a further resource, and override nothing.
                raise ValueError(f"`{mesos}` is Mesos's name for it; in JSON, write `{name}`")
        return Overrides(Measures.parse(written), "ports" in written)
    except (ValueError, RecursionError) as error:
        raise TallyardError(f"--resources: {error}") from None


def parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise TallyardError(f"--label: {excerpt(text)} is not KEY=VALUE")
    if re.search(",[^,=]+=", value):
        raise TallyardError(
            f"--label: {excerpt(text)} holds several labels; repeat --label for each"
        )
    return key, value


def parse_taint(text: str) -> dict[str, str]:
    pair, colon, effect = text.rpartition(":")
    if not colon:
        raise TallyardError(f"--taint: {excerpt(text)} is not KEY[=VALUE]:EFFECT")
    if re.search(":[A-Za-z]+,", pair):
        raise TallyardError(
            f"--taint: {excerpt(text)} holds several taints; repeat --taint for each"
        )
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
