"""The variables that tell a claim's command what it was given."""

import os
from itertools import chain, islice

from tallyard.model.commands import Grant
from tallyard.model.ports import port_ranges
from tallyard.reporter.devices import Devices

RUN_ID = "TALLYARD_RUN_ID"
NUMBERED_PORTS = 64
_VISIBLE = {
    "/gpu": ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
    "/ppu": ("CUDA_VISIBLE_DEVICES", "HGGC_VISIBLE_DEVICES"),
}


def environment(grant: Grant, run_id: str, devices: Devices | None) -> dict[str, str]:
    """The agent's own, less its Tallyard settings, which may hold a password."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TALLYARD_") and name.rstrip("0123456789") != "PORT"
    }
    own = {
        RUN_ID: run_id,
        "TALLYARD_POOL": grant.pool,
        "TALLYARD_NODE": grant.node,
        "TALLYARD_CLAIM": grant.claim,
        "TALLYARD_ATTEMPT": str(grant.attempt),
        "TALLYARD_NICS": ",".join(grant.nics),
    }
    if grant.rank is not None:
        own["TALLYARD_RANK"] = str(grant.rank)
    return inherited | own | _device_variables(grant, devices) | _port_variables(grant)


def _device_variables(grant: Grant, devices: Devices | None) -> dict[str, str]:
    # Unset would mean every device. CUDA numbers them as the tool does only in bus order.
    variables = dict.fromkeys(chain(*_VISIBLE.values()), "") | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    positions = {card.uuid: card.position for card in devices.cards} if devices else {}
    for resource, numbers in (grant.devices or {}).items():
        # The numbers are those of the bind's time; a reboot since then may have changed them.
        if names := (grant.device_names or {}).get(resource):
            numbers = tuple(map(positions.get, names, numbers))
        for variable in _VISIBLE.get(resource[-4:], ()):
            variables[variable] = ",".join(map(str, numbers))
    return variables


def _port_variables(grant: Grant) -> dict[str, str]:
    ranges = port_ranges(grant.resources.ports)
    ports = chain.from_iterable(range(low, high + 1) for low, high in ranges)
    variables = {f"PORT{n}": str(port) for n, port in enumerate(islice(ports, NUMBERED_PORTS))}
    if ranges:
        variables["PORT"] = variables["PORT0"]
    return variables | {"TALLYARD_PORTS": ",".join(f"{low}-{high}" for low, high in ranges)}
