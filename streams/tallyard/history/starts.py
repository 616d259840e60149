"""Finds the nodes on which starts keep failing."""

from collections import defaultdict

from tallyard.history import views
from tallyard.ledger.claim import ClaimState
from tallyard.model.events import Ack
from tallyard.model.jobs import Outcome

SUSPECT_FROM = 3


class FailedStarts:
    """One mistyped array says nothing of a node, so a job counts once."""

    def __init__(self) -> None:
        self._causes: dict[str, dict[object, str]] = defaultdict(dict)
        """By node, since its last good start."""

    def note_ack(self, claim: ClaimState, ack: Ack) -> None:
        if claim.grant is None or claim.acked or claim.attempt != ack.attempt:
            return
        if not ack.ok:
            self._causes[claim.grant.node][claim.grant.seq] = ack.reason or ""
        elif ack.step == "bind":
            self._causes.pop(claim.grant.node, None)

    def note_outcome(self, claim: ClaimState, outcome: Outcome) -> None:
        grant = claim.placed
        if outcome.started:
            self._causes.pop(grant.node, None)
        else:
            key = (grant.job.name, grant.job.submission) if grant.job else grant.seq
            self._causes[grant.node][key] = outcome.detail

    def suspects(self) -> list[views.FailingNode]:
        return [
            views.FailingNode(node=node, starts=len(causes), cause=[*causes.values()][-1])
            for node, causes in sorted(self._causes.items())
            if len(causes) >= SUSPECT_FROM
        ]
