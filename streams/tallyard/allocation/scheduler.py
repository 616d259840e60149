"""Serves waiting claims in fair order until nothing more can be decided."""

from collections.abc import Hashable, Iterable

from tallyard.allocation.accepts import Accepts
from tallyard.allocation.admission import Admission
from tallyard.allocation.adoption import adopted_spot
from tallyard.allocation.domains import Domains
from tallyard.allocation.fitter import Fitter
from tallyard.allocation.gangs import GangPlacer, Seating
from tallyard.allocation.granter import Granter
from tallyard.allocation.lifecycle import LifeCycle
from tallyard.allocation.offers import Offerer
from tallyard.allocation.parking import Parking
from tallyard.allocation.placer import Placer
from tallyard.allocation.plugins import Plugins
from tallyard.allocation.quota import Quota
from tallyard.allocation.reasons import Reasons, Verdict
from tallyard.allocation.request import Request
from tallyard.allocation.restless import Restless
from tallyard.allocation.revocation import Revoker
from tallyard.allocation.round import Round
from tallyard.allocation.shares import Shares
from tallyard.allocation.starvation import StarvationGuard
from tallyard.allocation.waitlist import Agenda, Line, Waitlist
from tallyard.ledger import accounts
from tallyard.ledger.claim import ClaimState
from tallyard.model.commands import Pending
from tallyard.placement.index import NodeIndex

RESERVE_TRIES = 64
"""How many nodes plug-ins may refuse to reserve before the claim waits for the next change."""


class Scheduler:
    """Holds caches only. Made anew over the same ledger, it decides the same."""

    def __init__(self, round: Round) -> None:
        self._round = round
        self._ledger = ledger = round.ledger
        self.index = index = NodeIndex(ledger)
        self.shares = shares = Shares(ledger)
        self.quota = quota = Quota(ledger, shares)
        self.fitter = fitter = Fitter(ledger, quota)
        self.plugins = plugins = Plugins(ledger)
        self.placer = placer = Placer(ledger, fitter, index, plugins)
        self._domains = domains = Domains(ledger)
        self._gangs = gangs = GangPlacer(ledger, fitter, placer, index, domains)
        self.reasons = Reasons(ledger, quota, fitter, placer, gangs, index)
        self.admission = Admission(ledger, fitter)
        self.accepts = Accepts(ledger, self.admission, fitter, placer)
        self.life_cycle = life_cycle = LifeCycle(round, plugins)
        self.offerer = Offerer(round, shares, quota)
        self._granter = Granter(round, plugins, self.offerer)
        self._waitlist = waitlist = Waitlist(ledger, shares, fitter)
        self._parking = Parking(ledger, waitlist, quota, index)
        self._restless = Restless(ledger, shares, waitlist)
        self._revoker = Revoker(round, shares, quota, fitter, placer, index, domains, life_cycle)
        self.guard = StarvationGuard(
            round, waitlist, quota, fitter, placer, index, domains, plugins
        )
        self._owners = Agenda(shares)
        self._adoptions: dict[str, dict[ClaimState, None]] = {}
        self._settings = ledger.settings
        self._expected: set[ClaimState] = set()
        self._have_revoked: dict[ClaimState, None] = {}
        """A claim revokes once in a round at most, which bounds the round."""
        self.quota_moved = False
        """Whether, in this round, anything happened that could give a role more quota."""
        ledger.changes.queue.update(dict.fromkeys(ledger.waiting.values()))
        waitlist.sync()
        for claim in ledger.waiting.values():
            if claim.spec.adopt is not None:
                self._adoptions.setdefault(claim.spec.adopt.node, {})[claim] = None

    def begin(self) -> None:
        """Catches up with the round's events."""
        ledger, changes = self._ledger, self._ledger.changes
        self.quota_moved = False
        if ledger.settings is not self._settings:
            self._follow_settings()
        if changes.policy or changes.reshaped or ledger.inventory.version:
            self.shares.sync_totals()
        if changes.policy or changes.reshaped:
            self._domains.forget()
            self._restless.notice_everything()

    def adopt_and_accept(self) -> None:
        """These come first: one runs already, and the other was promised its resources."""
        ledger = self._ledger
        due = [claim for claim in ledger.changes.queue if claim.spec.adopt is not None]
        if due or self._adoptions:
            self._adopt(due)
            self.life_cycle.evict_ousted()
        for node, tiers in self.accepts.take_agreed():
            seating = self.accepts.seating(node, tiers)
            if self._granter.reserve(seating) is None:
                self._grant(seating)

    def serve(self) -> None:
        ledger, changes = self._ledger, self._ledger.changes
        if ledger.holding:
            self._check_holds()
        if ledger.set_aside:
            for claim in changes.queue:
                for member in ledger.gang_of(claim) if claim.spec.gang else ():
                    changes.touched.update((ledger.nodes[name], None) for name in member.aside)
        ready = [name for node in changes.freed for name in node.holds] if ledger.holding else []
        self._catch_up()
        if changes.touched:
            self._wake_obstructed()
        if changes.policy:
            self._waitlist.open_all()
            self.guard.watch(self._waitlist.lines.values())
        self.guard.begin_round()
        self._guard()
        if ready:
            self._serve_gainers(ready)
        if (ledger.tree.guaranteed or ledger.reserved_roles) and self._waitlist.has_borrowers:
            self._serve_owners()
        self._bind_all()
        while self._revoke_all():
            self._bind_all()
        self._guard()

    def announce_waiting(self, claims: Iterable[ClaimState]) -> None:
        """Tells each of the round's new claims that is still waiting why."""
        verdicts: dict[Hashable, Verdict] = {}
        for claim in claims:
            if self._ledger.waiting.get(claim.name) is claim:
                expecting = claim in self._expected
                line = self._waitlist.line_of.get(claim)
                alike = claim.spec.gang or line or claim, expecting
                if alike not in verdicts:
                    verdicts[alike] = self.reasons.why_waiting(claim, expecting)
                reason, detail = verdicts[alike]
                self._round.command(Pending, claim=claim.name, reason=reason, detail=detail)

    def offer(self) -> None:
        """The last step of a round."""
        self.offerer.decide(self.quota_moved)
        self._catch_up()
        if self._have_revoked:
            lines = map(self._waitlist.line_of.get, self._have_revoked)
            self._restless.notice(lines=filter(None, lines))
        for nodes in self._ledger.changes.fresh_gangs.values():
            self._restless.notice(nodes)
        self._expected.clear()
        self._have_revoked.clear()

    def _follow_settings(self) -> None:
        before, self._settings = self._settings, self._ledger.settings
        after = self._settings
        if before.plugins != after.plugins:
            self.plugins.configure()
        if (before.plugins, before.oversubscription) != (after.plugins, after.oversubscription):
            for claim in list(self._waitlist.line_of):
                self._ledger.changes.queue[claim] = None

    def _adopt(self, due: list[ClaimState]) -> None:
        ledger = self._ledger
        for node in ledger.changes.reshaped:
            due += self._adoptions.pop(node.name, ())
        for claim in sorted(set(due), key=lambda claim: claim.arrival):
            name = claim.spec.adopt.node if claim.spec.adopt else ""
            others = self._adoptions.pop(name, {})
            others.pop(claim, None)
            if ledger.waiting.get(claim.name) is claim and claim.due is None:
                if name in ledger.nodes:
                    spot = adopted_spot(ledger, self.fitter, claim, ledger.nodes[name])
                    self._grant([(claim, spot)])
                else:
                    others[claim] = None
            if others:
                self._adoptions[name] = others

    def _check_holds(self) -> None:
        ledger, changes = self._ledger, self._ledger.changes
        if changes.policy:
            suspects = list(ledger.holding.values())
        else:
            suspects = [ledger.claims[name] for node in changes.touched for name in node.holds]
            suspects += (m for c in changes.queue if c.spec.gang for m in ledger.gang_of(c))
        self._revoker.drop_broken_holds(suspects)

    def _catch_up(self) -> None:
        """Wakes the lines that the changes since the last call could help."""
        changes, waitlist = self._ledger.changes, self._waitlist
        if changes.queue:
            waitlist.sync()
        self.shares.sync()
        devices_changed = self.placer.notice_devices()
        if changes.freed or changes.eased or devices_changed:
            freed, eased = list(changes.freed), list(changes.eased)
            changes.freed.clear()
            changes.eased.clear()
            self.quota_moved = True
            if waitlist.lines:
                live = [node for node in freed if self._ledger.nodes.get(node.name) is node]
                self._restless.notice(live, eased, lines=self._parking.wake(live, eased))
        if changes.borrowed:
            self._restless.notice(changes.borrowed)
            changes.borrowed.clear()
        if waitlist.renewed:
            self.guard.watch(waitlist.renewed)
            self._restless.notice(lines=waitlist.renewed)
            waitlist.renewed.clear()

    def _wake_obstructed(self) -> None:
        if lines := self._parking.wake_obstructed():
            self._restless.notice(lines=lines)

    def _guard(self) -> None:
        self._catch_up()
        self.guard.set_nodes_aside()

    def _serve_gainers(self, names: list[str]) -> None:
        """Claims whose own victims have gone come first, or another hold could take their room."""
        ledger = self._ledger
        for claim in sorted(map(ledger.claims.__getitem__, names), key=lambda c: c.arrival):
            if claim.hold is not None and claim in self._waitlist.line_of:
                staying = ledger.nodes[claim.hold.node].claims.values()
                if not any(c.revoked and c.revoked.gainer == claim.name for c in staying):
                    self._try(self._waitlist.line_of[claim])

    def _serve_owners(self) -> None:
        """Claims inside a guarantee or reservation go before borrowers, which they would only
        revoke again in this same round."""
        waitlist, owners = self._waitlist, self._owners
        for line in waitlist.hopeful_lines():
            if self._may_be_entitled(line):
                owners.add(line)
        while (first := owners.first()) is not None:
            owners.discard(first)
            if first.claims and self._try(first, only_entitled=True) and first.claims:
                owners.add(first)

    def _bind_all(self) -> None:
        self._catch_up()
        while (line := self._waitlist.first()) is not None:
            self._try(line)

    def _try(self, line: Line, only_entitled: bool = False) -> bool:
        head = line.head
        had_nodes_aside = bool(head.aside)
        if head.hold is None and head.spec.gang is None and not self.plugins.active:
            request = self.fitter.request(head, line.demand)
            spot = self.placer.find(request)
            seating = [(head, spot)] if spot else None
        else:
            request, seating = self._find_carefully(head)
        if not seating:
            if self._is_obstructed(head):
                self._parking.park_obstructed(line)
            else:
                self._parking.park(line, request)
            return False
        if only_entitled and not all(spot.entitled for _, spot in seating):
            return False
        if self.plugins.active and not (seating := self._reserve_somewhere(head, seating)):
            self._parking.park(line, request)
            return False
        self._grant(seating)
        self._waitlist.leave(head)
        self._catch_up()
        self._wake_obstructed()
        if had_nodes_aside:
            self.guard.set_nodes_aside()
        return True

    def _is_obstructed(self, head: ClaimState) -> bool:
        return any(
            member.spec.device_claims and self.placer.obstacle(self.fitter.request(member))
            for member in self._ledger.gang_of(head)
        )

    def _find_carefully(
        self, head: ClaimState, refused: Seating | None = None
    ) -> tuple[Request, Seating | None]:
        members = [member for member in self._ledger.gang_of(head) if member.grant is None]
        banned = {(claim.name, spot.node.name) for claim, spot in refused or ()}
        with accounts.holds_lifted(self._ledger, members):
            request = self.fitter.request(head)
            request.is_special = True
            if head.spec.gang is not None:
                return request, self._gangs.find(members, banned)
            spot = self.placer.find(request, veto=lambda s: (head.name, s.node.name) in banned)
            return request, [(head, spot)] if spot else None

    def _reserve_somewhere(self, head: ClaimState, seating: Seating | None) -> Seating | None:
        refused: Seating = []
        while seating and (seat := self._granter.reserve(seating)) is not None:
            refused.append(seat)
            seating = (
                self._find_carefully(head, refused)[1] if len(refused) < RESERVE_TRIES else None
            )
        return seating

    def _grant(self, seating: Seating) -> None:
        ledger = self._ledger
        self._granter.grant(seating)
        if seating and (ledger.borrowers or ledger.tree.guaranteed or ledger.reserved_roles):
            self._restless.notice(risen=[ledger.roles[seating[0][0].spec.role]])
            self._restless.notice(lines=self._parking.wake_by_use())

    def _revoke_all(self) -> bool:
        """Whether anything was revoked."""
        ledger, restless, revoker = self._ledger, self._restless, self._revoker
        if not (ledger.borrowers or ledger.leaving) or not self._waitlist.lines:
            restless.notice_everything()
            return False
        commands_before, gainer = ledger.command_seq, None
        while (turn := restless.next()) is not None:
            line, suspects = turn
            head = line.head
            if head.hold is not None or head in self._have_revoked:
                continue
            members = [member for member in ledger.gang_of(head) if member.grant is None]
            plan = revoker.plan(members, suspects)
            if plan is None:
                restless.rest(line, self._may_be_entitled(line), revoker.was_over_limit)
                continue
            revoker.carry_out(plan)
            if plan.victims:
                self._have_revoked[head] = None
            restless.notice(risen=[line.role])
            self._catch_up()
            if plan.victims:
                self._wake_obstructed()
            if any(victim.grant is None for victim in plan.victims):
                gainer = head.name
                break  # one was in prebind, so its room is free already: bind first
        self._expected = set(revoker.expecting)
        restless.notice(
            [ledger.nodes[claim.hold.node] for claim in revoker.expecting if claim.hold],
            [ledger.roles[claim.spec.role] for claim in revoker.expecting],
        )
        revoker.stop_expecting()
        if gainer is not None:
            self._catch_up()
            self._serve_gainers([gainer])
        return ledger.command_seq > commands_before

    def _may_be_entitled(self, line: Line) -> bool:
        head, ledger = line.head, self._ledger
        if head.spec.tier not in (None, "firm") or not (
            ledger.tree.guaranteed or ledger.reserved_roles
        ):
            return False
        if head.hold is not None or head.spec.device_claims:
            return True
        return self.fitter.request(head, line.demand).may_be_entitled
