"""What an audit finds. `tallyard audit --json` prints a `Verdict` as it is."""

from typing import Literal

import msgspec

CheckName = Literal[
    "chain", "invariants", "decisions", "snapshots", "commands", "inputs", "signatures", "expect"
]
Outcome = Literal["passed", "partial", "skipped", "failed", "stopped"]
"""`stopped`: it had found nothing when another check failed."""


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    check: CheckName
    pool: str | None
    round: int | None
    """The first bad round. None only where nothing tells which pool the damage belongs to."""
    place: str
    reason: str


class Check(msgspec.Struct, frozen=True, omit_defaults=True):
    name: CheckName
    outcome: Outcome
    detail: str
    gaps: tuple[str, ...] = ()
    """What the topics have lost, in words, by topic and partition."""


class PoolHead(msgspec.Struct, frozen=True, kw_only=True):
    pool: str
    first_round: int
    """Above 1 if the audit began at a snapshot, which it then had to trust."""
    last_round: int
    hash: str


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    sound: bool
    fault: Fault | None
    head: str
    """After a fault, that of the good rounds before it."""
    rounds: int
    pools: list[PoolHead]
    checks: list[Check]


class Unsound(Exception):
    """Ends an audit at its first fault."""

    def __init__(
        self, check: CheckName, pool: str | None, round: int | None, reason: str, place: str = ""
    ) -> None:
        super().__init__(reason)
        self.fault = Fault(check=check, pool=pool, round=round, place=place, reason=reason)
