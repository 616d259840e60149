"""Why a pod waits, worked out from the ledger alone, so that it can be said again at any time."""

import math
from collections import Counter
from collections.abc import Hashable
from datetime import UTC, datetime
from typing import NamedTuple

from tallyard.kubernetes.bridge.waiting.census import HAS_ROOM, Censuses
from tallyard.kubernetes.bridge.waiting.starts import Starts
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.quantities import as_number

_CAUSES_SHOWN = 8
_MINUTE_MS = 60_000
_PLAIN_TO_SEE = frozenset(("gang", "revoking"))
"""The ledger shows these reasons exactly."""


class Word(NamedTuple):
    """The pool's own, which may name a rule that only the pool can see."""

    reason: str
    detail: str
    shape_version: int
    """Of the nodes, when it was said."""


class Verdict(NamedTuple):
    reason: str
    detail: str
    causes: Counter[str]
    start: str = ""
    node: str = ""
    """Where room is held for it."""

    def gist(self) -> Hashable:
        """It changes when a pod's owner would want to be told again, which mere counts do not."""
        return self.reason, self.detail, frozenset(self.causes), self.start, self.node

    def message(self) -> str:
        parts = [f"{self.reason}: {self.detail}"]
        if self.causes:
            ranked = sorted(self.causes.items(), key=lambda item: (-item[1], item[0]))
            counted = (f"{count} with {cause}" for cause, count in ranked[:_CAUSES_SHOWN])
            parts.append(f"Nodes: {'; '.join(counted)}")
        return ". ".join(filter(None, (*parts, self.start)))


class Messages:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.censuses = Censuses(ledger)
        self.starts = Starts(ledger, self.censuses)

    def with_word(self, verdict: Verdict, word: Word | None) -> Verdict:
        """Unless a later round may have overtaken it."""
        if word is None or not _PLAIN_TO_SEE.isdisjoint((verdict.reason, word.reason)):
            return verdict
        have_nodes_changed = word.shape_version != self._ledger.shape_version
        if have_nodes_changed and word.reason == "constraints" != verdict.reason:
            return verdict
        return verdict._replace(reason=word.reason, detail=word.detail)

    def verdict(self, claim: ClaimState) -> Verdict:
        ledger, spec = self._ledger, claim.spec
        if spec.blocked is not None:
            return Verdict("constraints", spec.blocked, Counter())
        if spec.gang is not None and not (gang := ledger.gangs[spec.gang.name]).is_complete:
            detail = f"{gang.present} of the {spec.gang.size} members of {spec.gang.name} are here"
            return Verdict("gang", detail, Counter())
        if claim.hold is not None:
            detail = "it will be bound when revoked claims have been released"
            return Verdict("revoking", detail, Counter(), node=claim.hold.node)
        causes, is_admitted, _, _ = self.censuses.of(claim)
        if not is_admitted:
            return Verdict("constraints", "no node is open to it", causes)
        start = self.starts.of(claim)
        when = "" if start is None else f"Estimated start: {_minute(start)}, if nothing goes first"
        planned = (
            next((each.plan for each in ledger.gang_of(claim) if each.plan), None)
            if ledger.planned
            else None
        )
        if planned is not None and planned.start is not None:
            when = f"Estimated start: {_minute(planned.start)}, as room is planned for it"
        for role in ledger.roles[spec.role].path:
            for name, most in role.limit.items():
                amount = spec.resources.amounts.get(name, 0)
                if amount and role.used.get(name, 0) + amount > most:
                    detail = f"role {role.name} is at its limit of {as_number(most)} {name}"
                    return Verdict("limit", detail, causes, when if planned else "")
        if HAS_ROOM not in causes:
            return Verdict("capacity", "no node that matches has room for it", causes, when)
        for member, count in self.censuses.needs(claim) if spec.gang else ():
            if (seats := self.censuses.of(member).seats) < count:
                detail = f"its gang needs room for {count} such as {member.name}, and finds {seats}"
                return Verdict("capacity", detail, causes, when)
        held_by = "its gang, quota or a plan" if spec.gang else "quota, a plan or a window"
        detail = f"{held_by} holds it back; `tallyard explain {claim.name}` says which"
        return Verdict("waiting", detail, causes, when if planned else "")


def _minute(time_ms: int) -> str:
    seconds = min(
        math.ceil(time_ms / _MINUTE_MS) * 60, datetime(9999, 1, 1, tzinfo=UTC).timestamp()
    )
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%MZ")
