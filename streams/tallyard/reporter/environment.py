"""The variables that tell a claim's command what it was given."""

import os
import re
import socket
from itertools import chain, islice

from tallyard.model.commands import Grant
from tallyard.model.jobs import Job, Rendezvous
from tallyard.model.ports import lowest_port, port_ranges
from tallyard.reporter.devices import Devices
from tallyard.reporter.users import User

RUN_ID = "TALLYARD_RUN_ID"
NUMBERED_PORTS = 64
_TORCH_PORT = 29500
_SHARED = re.compile("PATH|LD_LIBRARY_PATH|LANG|TZ|(LC|NCCL|GLOO|UCX)_.*")
"""What another user's command gets of the agent's environment."""
_VISIBLE = {
    "/gpu": ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
    "/ppu": ("CUDA_VISIBLE_DEVICES", "HGGC_VISIBLE_DEVICES"),
}


def environment(
    grant: Grant, run_id: str, devices: Devices | None, user: User | None = None
) -> dict[str, str]:
    """The agent's own, less its Tallyard settings, which may hold a password."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TALLYARD_") and name.rstrip("0123456789") != "PORT"
    }
    if user is not None:
        inherited = {name: value for name, value in inherited.items() if _SHARED.fullmatch(name)}
        inherited |= {
            "HOME": user.home,
            "SHELL": user.shell,
            "USER": user.name,
            "LOGNAME": user.name,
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
    if grant.job is not None:
        inherited |= grant.job.env
        own |= _job_variables(grant, grant.job) | _rendezvous_variables(grant)
    return inherited | own | _device_variables(grant, devices) | _port_variables(grant)


def _job_variables(grant: Grant, job: Job) -> dict[str, str]:
    variables = {"TALLYARD_JOB": job.name, "TALLYARD_RESTARTS": str(grant.restarts)}
    return variables if job.index is None else variables | {"TALLYARD_TASK": str(job.index)}


def _rendezvous_variables(grant: Grant) -> dict[str, str]:
    """Those that `torch.distributed` reads, and `PET_` ones, which stand for torchrun's flags."""
    meeting = grant.rendezvous or Rendezvous(
        size=1, address="127.0.0.1", port=lowest_port(grant.resources.ports) or _unused_port()
    )
    rank, size, port = str(grant.rank or 0), str(meeting.size), str(meeting.port or _TORCH_PORT)
    shared = {"NODE_RANK": rank, "MASTER_ADDR": meeting.address, "MASTER_PORT": port}
    processes = max(map(len, (grant.devices or {}).values()), default=1)
    flags = shared | {"NNODES": size, "NPROC_PER_NODE": str(processes)}
    plain = shared | {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": "0"}
    return plain | {f"PET_{name}": value for name, value in flags.items()}


def _unused_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _device_variables(grant: Grant, devices: Devices | None) -> dict[str, str]:
    # Unset would mean every device. CUDA numbers them as the tool does only in bus order.
    variables = dict.fromkeys(chain(*_VISIBLE.values()), "") | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    positions = {card.uuid: card.position for card in devices.cards} if devices else {}
    for resource, numbers in (grant.devices or {}).items():
        # The numbers are those of the bind's time; a reboot since then may have changed them.
        names = (grant.device_names or {}).get(resource, ())
        listed = list(map(str, map(positions.get, names, numbers) if names else numbers))
        if names and resource.endswith("/gpu") and all(n.startswith("GPU-") for n in names):
            listed = list(names)  # A container numbers its cards from 0 again; a UUID holds there.
        variables |= dict.fromkeys(_VISIBLE.get(resource[-4:], ()), ",".join(listed))
    return variables


def _port_variables(grant: Grant) -> dict[str, str]:
    ranges = port_ranges(grant.resources.ports)
    ports = chain.from_iterable(range(low, high + 1) for low, high in ranges)
    variables = {f"PORT{n}": str(port) for n, port in enumerate(islice(ports, NUMBERED_PORTS))}
    if ranges:
        variables["PORT"] = variables["PORT0"]
    return variables | {"TALLYARD_PORTS": ",".join(f"{low}-{high}" for low, high in ranges)}
