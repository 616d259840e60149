"""What revoked claims free is held for the claims that gain, until they are bound on it."""

from collections.abc import Iterable

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.rights import beyond_limits
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.gangs import Seater
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.request import Blocked
from tallyard.allocation.phases.binding import Binder
from tallyard.allocation.phases.round import Round
from tallyard.allocation.queue.queue import Queue
from tallyard.allocation.queue.waiters import Waiter, unit_of, units_of
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.notes import DropHold, Hold
from tallyard.model.quantities import UNIT
from tallyard.model.resources import fits_in
from tallyard.placement.backlog import layout as at


class Holds:
    def __init__(
        self,
        round: Round,
        quota: Quota,
        queue: Queue,
        fitter: Fitter,
        seater: Seater,
        binder: Binder,
    ) -> None:
        self._round = round
        self._ledger = round.ledger
        self._quota = quota
        self._queue = queue
        self._fitter = fitter
        self._seater = seater
        self._binder = binder

    def follow_events(self) -> None:
        """A hold ends when its claim could no longer be bound on what it holds."""
        ledger, changes = self._ledger, self._ledger.changes
        gangs = {claim.spec.gang.name for claim in changes.queue if claim.spec.gang}
        for gang in filter(None, map(ledger.gangs.get, sorted(gangs))):
            if gang.waiting:
                held = {m for unit in units_of(gang) if all(m.hold for m in unit) for m in unit}
                self._drop(member for member in gang.members.values() if member not in held)
        nodes = ledger.nodes.values() if changes.policy else changes.reshaped
        checked: set[ClaimState] = set()
        for claim in self._holders(nodes):
            if claim.hold is not None and claim not in checked:
                members = unit_of(ledger, claim)
                checked.update(members)
                if not self._would_still_fit(members):
                    self._drop(members)
        self.drop_overtaken()

    def drop_overtaken(self) -> bool:
        """Those whose room a newcomer or a stuck victim has. Returns whether there were any."""
        ledger, notes = self._ledger, len(self._round.notes)
        newest_first = self._holders(ledger.changes.touched)[::-1]
        for claim in sorted(newest_first, key=lambda c: not (c.hold and c.hold.soft)):
            if claim.hold is not None and _is_overtaken(ledger, claim.hold):
                self._drop(unit_of(ledger, claim))
        return len(self._round.notes) > notes

    def bind_gainers(self) -> None:
        """Claims whose victims have gone come first, or another could take their room."""
        ledger, changes = self._ledger, self._ledger.changes
        holders = self._holders(changes.touched)
        if ledger.tree.limited and changes.charged:
            tops = {role.path[-1] for role in changes.charged}
            holders += (
                c for c in ledger.holding.values() if ledger.roles[c.spec.role].path[-1] in tops
            )
        self._queue.sync()
        waiters = {self._queue.waiter_with(claim) for claim in holders}
        ready = [w for w in waiters if w and w.head.hold and self._is_ready(w)]
        for waiter in sorted(ready, key=self._turn):
            if waiter.head.hold is not None and (now := self._queue.waiters.get(waiter.head)):
                self.bind_gainer(now)

    def _turn(self, waiter: Waiter) -> tuple[bool, bool, int]:
        """One that fits only because another's victims have gone must not take that one's room."""
        head = waiter.head
        others = self._ledger.nodes[head.hold.node].claims.values() if head.hold else ()
        is_early = any(c.revoked and c.revoked.gainer == head.name for c in others)
        return is_early, head.hold is None or head.hold.tier != "firm", head.arrival

    def bind_gainer(self, waiter: Waiter) -> None:
        """An owner may take a borrower's room first, and so may a higher priority in its role."""
        ledger, head = self._ledger, waiter.head
        role, seating = ledger.roles[head.spec.role], self._seater.seat(waiter.members)
        if isinstance(seating, Blocked):
            if not self._awaits_victims(waiter):
                self._drop(waiter.members)
            return
        is_entitled = all(spot.entitled for _, spot in seating)
        if head.hold is not None and head.hold.soft and not is_entitled:
            self._drop(waiter.members)  # it revoked nobody, so it takes its turn
            return
        commands = ledger.command_seq
        has_owners = ledger.tree.guaranteed or ledger.reserved_roles
        if has_owners and seating[0][1].tier != "firm":  # an owner would only revoke it again
            self._drop(waiter.members)
            while self._binder.bind_next(at.BIND_OWNER, unheld_only=True):
                pass
            self._queue.retry_skipped()
        if self._queue.top_priority(role) > head.spec.priority:
            self._drop(waiter.members)
            goal = at.BIND_OWNER if is_entitled else at.BIND
            while self._binder.bind_next(goal, role, head.spec.priority):
                pass
        self._queue.sync()
        again = self._queue.waiters.get(head)
        found = seating if ledger.command_seq == commands else None
        if again is not None and self._binder.bind(again, found=found) is not None:
            self._drop(again.members)

    def _holders(self, nodes: Iterable[Node]) -> list[ClaimState]:
        holding = self._ledger.holding
        found = [holding[name] for node in nodes for name in node.holds]
        return sorted(found, key=lambda claim: claim.arrival)

    def _drop(self, claims: Iterable[ClaimState]) -> None:
        for claim in claims:
            if claim.hold is not None:
                self._round.note(DropHold, claim=claim.name)

    def _is_ready(self, waiter: Waiter) -> bool:
        """The search resumes where it stopped, so a large gang's victims cost little each."""
        ledger, members = self._ledger, waiter.members
        for _ in members:
            hold = members[waiter.unready].hold
            if hold is not None:
                node = ledger.nodes[hold.node]
                if any(claim.leaving for claim in node.claims.values()) and not (
                    len(members) == 1
                    and fits_in(physical(hold).items, node.count_room([hold.claim]).free)
                ):
                    return False
            waiter.unready = (waiter.unready + 1) % len(members)
        return not self._awaits_limit(waiter)

    def _awaits_victims(self, waiter: Waiter) -> bool:
        nodes = (self._ledger.nodes[member.hold.node] for member in waiter.members if member.hold)
        return any(claim.leaving for node in nodes for claim in node.claims.values())

    def _awaits_limit(self, waiter: Waiter) -> bool:
        spec, hold = waiter.head.spec, waiter.head.hold
        charged = (physical(hold) if hold else spec.resources).amounts
        return any(
            level.used.get(name, 0) > most and name in level.leaving
            for level in self._ledger.roles[spec.role].path
            for name, most in level.limit.items()
            if name in charged or spec.device_claims
        )

    def _would_still_fit(self, members: list[ClaimState]) -> bool:
        ledger, fitter, gang = self._ledger, self._fitter, members[0].spec.gang
        overlay = Overlay(ledger, self._quota, members, "future")
        nodes = [ledger.nodes[hold.node] for hold in overlay.lifted.values()]
        if gang and gang.same and len({n.spec.labels.get(gang.same, n) for n in nodes}) > 1:
            return False
        for (name, hold), node in zip(overlay.lifted.items(), nodes, strict=True):
            request = fitter.request(ledger.claims[name], hold.tier, overlay.taken)
            spot = fitter.fit(request, node, overlay) if fitter.admits(request, node) else None
            if spot is None:
                return False
            overlay.seat(request.claim, spot)
        names = {name: 0 for hold in overlay.lifted.values() for name, _ in physical(hold).items}
        return not beyond_limits(ledger.roles[members[0].spec.role], names, {})


def _is_overtaken(ledger: Ledger, hold: Hold) -> bool:
    node = ledger.nodes[hold.node]
    room, wanted = node.future_view(), physical(hold)
    if any(room.free.get(name, 0) < 0 for name in wanted.amounts):
        return True
    if any(room.scavengeable.get(name, 0) < 0 for name in hold.scavenged.amounts):
        return True
    for name, devices in (hold.devices or {}).items():
        bank = room.banks.get(name)
        if bank and any(not bank.healthy >> d & 1 or bank.load[d] > UNIT for d in devices):
            return True
    if hold.allocations:
        later = ledger.inventory.without(c.placed for c in node.claims.values() if c.leaving)
        if any(map(later.overused, hold.allocations)):
            return True
    staying = (claim.placed for claim in node.claims.values() if not claim.leaving)
    return bool(wanted.ports) and any(grant.resources.ports & wanted.ports for grant in staying)
