"""A job as its submitter describes it, and the claims that it becomes."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import PurePath
from string import ascii_lowercase
from typing import Any

from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Claim, Invalid
from tallyard.model.jobs import task_name
from tallyard.model.values import excerpt

MOST_CLAIMS = 100_000
USUAL_DEVICE = "nvidia.com/gpu"
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
_LAUNCHERS = re.compile(r"(python|bash|sh|torchrun|env|uv|accelerate|deepspeed)[\d.]*")


@dataclass(frozen=True)
class JobRequest:
    name: str
    claim: Mapping[str, Any]
    """The fields of each claim, in their JSON form."""
    job: Mapping[str, Any] = field(default_factory=dict)
    nodes: int = 1
    indexes: Sequence[int] | None = None

    def claims(self) -> list[Claim]:
        """Each has an `id`, so sending them again is safe."""
        indexes: Sequence[int | None] = self.indexes or [None]
        if len(indexes) * self.nodes > MOST_CLAIMS:
            raise TallyardError(f"a job has at most {MOST_CLAIMS:,} members in all its tasks")
        submission = secrets.token_hex(8)
        job = {"name": self.name, "index": indexes[0], "tasks": len(indexes), **self.job}
        gang = {"name": self.name, "size": self.nodes, "apart": True} if self.nodes > 1 else None
        fields = {"claim": self.name, "job": job | {"submission": submission}, "gang": gang}
        first = event_from({"type": "claim", **self.claim, **fields})
        if isinstance(first, Invalid):
            raise TallyardError(f"this job cannot be submitted: {first.reason}")
        assert isinstance(first, Claim) and first.job
        claims: list[Claim] = []
        for index in indexes:
            task = task_name(self.name, index)
            member = replace(
                first,
                job=replace(first.job, index=index),
                gang=first.gang and replace(first.gang, name=task),
            )
            for name in _member_names(task, self.nodes) if gang else [task]:
                claims.append(replace(member, claim=name, id=f"{submission}-{len(claims)}"))
        return claims


def _member_names(task: str, count: int) -> list[str]:
    """With letters: a number would be taken for the rank, which each run's placement decides."""
    width = next(n for n in range(1, count + 1) if len(ascii_lowercase) ** n >= count)
    suffixes = islice(product(ascii_lowercase, repeat=width), count)
    return [f"{task}.{''.join(letters)}" for letters in suffixes]


def new_name(command: Sequence[str]) -> str:
    """`train-k3x9ab` for `python train.py`."""
    program = PurePath(command[0]).name
    if _LAUNCHERS.fullmatch(program):
        scripts = (word for word in command[1:] if re.fullmatch(r"\S+\.(py|sh)", word))
        program = PurePath(next(scripts, program)).name
    stem = re.sub("[^A-Za-z0-9]+", "-", PurePath(program).stem).strip("-")[:24]
    return f"{stem or 'job'}-{''.join(secrets.choice(_LETTERS) for _ in range(6))}"


def device_resource(ledger: Ledger | None, selector: Mapping[str, Sequence[str]]) -> str:
    """The one kind of device that the selected nodes have."""
    specs = (node.spec for node in (ledger.nodes.values() if ledger else ()))
    selected = (s for s in specs if all(s.labels.get(key) in v for key, v in selector.items()))
    kinds = sorted({name for spec in selected for name in spec.device_resources()})
    if len(kinds) > 1:
        listed = " and ".join(map(excerpt, kinds[:8]))
        raise TallyardError(f"--gpus: the pool has {listed}; choose one with --device")
    return kinds[0] if kinds else USUAL_DEVICE
