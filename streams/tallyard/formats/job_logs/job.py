"""A job of a log, and the claims that stand for it."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.model.events import Claim, Invalid
from tallyard.model.values import MAX_GANG_SIZE

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """Nodes that share `resources` between them, as evenly as whole amounts allow."""

    nodes: int
    resources: Mapping[str, int]
    run_ms: int


class LoggedJob(NamedTuple):
    place: str
    """Its file and line."""
    name: str
    account: str | None
    user: str | None
    submitted: int
    eligible: int
    """When nothing but the queue held it back any more."""
    started: int | None
    limit_ms: int | None
    parts: tuple[Part, ...]

    def amount(self, resource: str) -> int:
        return sum(part.resources.get(resource, 0) for part in self.parts)

    def without(self, resource: str) -> "LoggedJob":
        parts = (part._replace(resources={**part.resources, resource: 0}) for part in self.parts)
        return self._replace(parts=tuple(parts))

    def claims(self, pool: str) -> list[Claim]:
        size = sum(part.nodes for part in self.parts)
        if size > MAX_GANG_SIZE:
            raise TallyardError(f"{self.place}: {size:,} nodes; a gang has at most {MAX_GANG_SIZE}")
        common = {
            "type": "claim",
            "pool": pool,
            "time": self.submitted,
            "role": self.account or "*",
            "user": self.user,
            "max_run_ms": self.limit_ms or None,
            "gang": {"name": self.name, "size": size} if size > 1 else None,
        }
        claims: list[Claim] = []
        for nodes, resources, run_ms in self.parts:
            for rank in range(nodes):
                share = {
                    name: (total + nodes - 1 - rank) // nodes for name, total in resources.items()
                }
                name = f"{self.name}.{len(claims)}" if size > 1 else self.name
                event = event_from({**common, "claim": name, "resources": share, "run_ms": run_ms})
                if isinstance(event, Invalid):
                    raise TallyardError(f"{self.place}: {event.reason}")
                assert isinstance(event, Claim)
                claims.append(event)
        return claims


def in_order(jobs: Iterable[LoggedJob]) -> list[LoggedJob]:
    """By time of submission. A name that comes again, as a requeued job's does, gets `#2`."""
    seen: Counter[str] = Counter()
    ordered = []
    for job in sorted(jobs, key=lambda job: job.submitted):
        seen[job.name] += 1
        ordered.append(job._replace(name=f"{job.name}#{n}") if (n := seen[job.name]) > 1 else job)
    return ordered


def warn_of_left_out(what: str, places: Sequence[str]) -> None:
    if places:
        log.warning("left out %d %s, the first at %s", len(places), what, places[0])
