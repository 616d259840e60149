"""After a claim is placed: acks, time-outs, unreserve and revoke, for it and for its gang."""

from msgspec.structs import asdict

from tallyard.allocation.fit.plugins import Plugins
from tallyard.allocation.phases.round import Round
from tallyard.ledger.changes import Duty
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.timers import Key
from tallyard.model.commands import Bind, Grant, Prebind, Revoke, Unreserve
from tallyard.model.notes import NodeSilent, Stuck
from tallyard.model.values import MAX_NAME_LENGTH

LONGEST_RETRY_MS = 60_000


class LifeCycle:
    def __init__(self, round: Round, plugins: Plugins) -> None:
        self._round = round
        self._ledger = round.ledger
        self._plugins = plugins

    def settle(self, overdue: list[Key]) -> None:
        """Gives the commands that this round's events and timers call for."""
        ledger = self._ledger
        for kind, name, *_ in overdue:
            if kind == "node":
                self._round.note(NodeSilent, node=name)
        duties, ledger.changes.duties = ledger.changes.duties, []
        # Claims that are gone come first, so that their gangs are judged without them.
        for duty in duties:
            if duty.kind == "ended":
                self._announce_end(duty)
        for duty in duties:
            if duty.kind != "acked":
                self._follow_up(duty, duties)
        for kind, name, *_ in overdue:
            if kind in ("claim", "stuck", "limit") and name in ledger.claims:
                self._time_out(kind, ledger.claims[name])
        for duty in duties:
            if duty.kind == "acked" and duty.claim.in_prebind:
                self._bind_if_all_acked(duty.claim)

    def evict(self, claim: ClaimState, reason: str, gainer: str | None = None) -> None:
        """Revokes a claim and its gang. Those still in prebind are unreserved, and wait again."""
        for member in self._ledger.ends_with(claim):
            if member.in_prebind:
                self._unreserve(member, member.placed, reason)
            elif member.bound and not member.revoked:
                self._revoke(member.placed, reason, gainer)

    def evict_adoptions(self) -> None:
        """Call it after adopting."""
        changes = self._ledger.changes
        evicted, changes.evicted_adoptions = changes.evicted_adoptions, []
        for claim, reason, device in evicted:
            if claim.grant is None:
                continue
            held = claim.grant.devices or {}
            if device is None or device[1] in held.get(device[0], ()):
                self.evict(claim, reason)

    def _announce_end(self, duty: Duty) -> None:
        if type(duty.grant) is Prebind:
            self._unreserve(duty.claim, duty.grant, duty.reason)
        else:
            self._revoke(duty.grant, duty.reason, None)

    def _follow_up(self, duty: Duty, duties: list[Duty]) -> None:
        claim, ledger = duty.claim, self._ledger
        if duty.kind == "ended":
            if claim.spec.gang is not None and duty.reason == "released":
                self._unreserve_gang(claim, None)
            elif claim.spec.gang is not None:
                self.evict(claim, duty.reason)
        elif claim.grant is not None:
            if duty.kind == "evict":
                self.evict(claim, duty.reason)
            else:
                self._fail(claim, "failed", duty.reason)
        elif type(duty.grant) is Bind and claim.name not in ledger.claims:
            # Released later in the same round: the consumer is still owed its answer.
            if any(other.kind == "ended" and other.claim is claim for other in duties):
                return
            if duty.kind == "evict":
                self._revoke(duty.grant, duty.reason, None)
                if claim.spec.gang is not None:
                    self.evict(claim, duty.reason)
            else:
                self._unreserve(claim, duty.grant, "failed", duty.reason)

    def _time_out(self, kind: str, claim: ClaimState) -> None:
        ledger, first = self._ledger, claim.revoked
        if kind == "limit":
            if claim.bound and first is None:
                self.evict(claim, "time_limit")
        elif claim.in_prebind and not claim.acked:
            self._fail(claim, "timeout", "")
        elif first is not None:
            if kind == "claim":
                self._round.command(Revoke, **_without_stamp(first))
            if not claim.stuck and first.deadline + ledger.settings.stuck_ms <= ledger.time:
                self._round.note(Stuck, claim=claim.name)

    def _fail(self, claim: ClaimState, reason: str, detail: str) -> None:
        failures = claim.retry.failures if claim.retry else 0
        delay = min(self._ledger.settings.retry_ms << min(failures, 20), LONGEST_RETRY_MS)
        retry_at, in_prebind = self._ledger.time + delay, claim.in_prebind
        self._unreserve(claim, claim.placed, reason, detail, retry_at)
        if in_prebind and claim.spec.gang is not None:
            self._unreserve_gang(claim, retry_at)

    def _unreserve_gang(self, cause: ClaimState, retry_at: int | None) -> None:
        for member in self._ledger.gang_of(cause):
            if member.in_prebind:
                detail = f"member {cause.name} failed or was released"
                self._unreserve(member, member.placed, "gang", detail, retry_at)

    def _bind_if_all_acked(self, claim: ClaimState) -> None:
        preparing = [member for member in self._ledger.gang_of(claim) if member.in_prebind]
        if all(member.acked for member in preparing):
            for member in preparing:
                self._round.command(Bind, **_without_stamp(member.placed))

    def _revoke(self, grant: Grant, reason: str, gainer: str | None) -> None:
        deadline = self._ledger.time + self._ledger.settings.grace_ms
        self._round.command(
            Revoke,
            claim=grant.claim,
            node=grant.node,
            reason=reason,
            deadline=deadline,
            gainer=gainer,
        )

    def _unreserve(
        self,
        claim: ClaimState,
        grant: Grant,
        reason: str,
        detail: str = "",
        retry_at: int | None = None,
    ) -> None:
        if self._plugins.active:
            self._plugins.unreserve(claim, grant.attempt, grant.node)
        self._round.command(
            Unreserve,
            claim=grant.claim,
            attempt=grant.attempt,
            node=grant.node,
            reason=reason,
            detail=detail[:MAX_NAME_LENGTH],
            retry_at=retry_at,
        )


def _without_stamp(command: Grant | Revoke) -> dict[str, object]:
    fields = asdict(command)
    del fields["pool"], fields["time"], fields["seq"]
    return fields
