"""Wires a pool's policies together, and serves waiting claims until nothing more can be decided."""

from collections.abc import Hashable, Iterable

from tallyard import compiling
from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.calendar import Calendar
from tallyard.allocation.fit.domains import Domains
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.forecast import Forecaster
from tallyard.allocation.fit.gangs import Seater
from tallyard.allocation.fit.needs import NeedsReader
from tallyard.allocation.fit.peers import Peers
from tallyard.allocation.fit.placer import Placer
from tallyard.allocation.fit.plugins import Plugins
from tallyard.allocation.fit.reasons import Reasons, Verdict
from tallyard.allocation.fit.structured.counts import DeviceCounts
from tallyard.allocation.fit.tables.mirror import Mirror
from tallyard.allocation.fit.victims import VictimSearch
from tallyard.allocation.phases.accepts import Accepts
from tallyard.allocation.phases.admission import Admission
from tallyard.allocation.phases.binding import Binder
from tallyard.allocation.phases.holds import Holds
from tallyard.allocation.phases.jobs import Jobs
from tallyard.allocation.phases.life_cycle import LifeCycle
from tallyard.allocation.phases.offers import Offerer
from tallyard.allocation.phases.planning import Planner
from tallyard.allocation.phases.revocation import Revoker
from tallyard.allocation.phases.round import Round
from tallyard.allocation.phases.usage import Oversubscriber
from tallyard.allocation.queue.queue import Queue
from tallyard.allocation.queue.waiters import unit_of
from tallyard.ledger.claim import ClaimState
from tallyard.model.commands import Pending
from tallyard.placement.backlog import layout as at
from tallyard.placement.index import NodeIndex


class Scheduler:
    """Holds caches only. Made anew over the same ledger, it decides the same."""

    def __init__(self, round: Round, queue_type: type[Queue] = Queue) -> None:
        compiling.compile_all_if_uncached()
        self._round = round
        self._ledger = ledger = round.ledger
        self.index = index = NodeIndex(ledger)
        self.shares = shares = Shares(ledger)
        self.quota = quota = Quota(ledger)
        self.plugins = plugins = Plugins(ledger)
        self.calendar = calendar = Calendar(ledger)
        domains = Domains(ledger)
        peers = Peers(ledger, domains)

        self.fitter = fitter = Fitter(ledger, quota)
        counts = DeviceCounts(ledger, fitter.solver)
        placer = self.placer = Placer(
            ledger, quota, fitter, index, calendar, plugins, peers, counts
        )
        self.seater = seater = Seater(ledger, quota, fitter, placer, index, domains)
        self.reasons = Reasons(ledger, quota, fitter, placer, seater, index)
        needs = NeedsReader(ledger, fitter, counts)
        mirror = Mirror(ledger, shares, quota, index, domains, calendar, counts)
        victims = VictimSearch(ledger, shares, quota, fitter, placer, domains, mirror, needs)
        forecaster = Forecaster(ledger, quota, fitter, plugins, peers, domains, mirror, needs)
        self.queue = queue = queue_type(ledger, shares, mirror, needs)

        self.admission = Admission(ledger, fitter, self.reasons.sizes)
        self.accepts = Accepts(ledger, quota, self.admission, fitter, placer)
        self.life_cycle = life_cycle = LifeCycle(round, plugins)
        self.jobs = Jobs(round, life_cycle)
        self.usage = Oversubscriber(round, life_cycle)
        self.offerer = Offerer(round, shares, quota, calendar)
        self._binder = binder = Binder(round, queue, fitter, seater, plugins, self.offerer)
        self._holds = holds = Holds(round, quota, queue, fitter, seater, binder)
        self._revoker = Revoker(round, queue, victims, holds, life_cycle)
        self._planner = Planner(round, queue, mirror, forecaster, calendar, seater)

    def adopt_and_accept(self) -> None:
        """These come first: one runs already, and the other was promised its resources."""
        if self._ledger.changes.policy:
            self.plugins.configure()
        self._binder.adopt()
        self.life_cycle.evict_adoptions()
        for node, tiers in self.accepts.take_agreed():
            seating = self.accepts.seating(node, tiers)
            if self._binder.reserve(seating) is None:
                self._binder.grant(seating)

    def serve(self) -> None:
        ledger, queue = self._ledger, self.queue
        if ledger.holding:
            self._holds.follow_events()
        queue.sync()
        self._binder.bind_newcomers()
        if not queue.file() and not ledger.planned:
            return
        self._revoker.tries.clear()
        self._planner.review(is_final=False)
        if ledger.holding:
            self._holds.bind_gainers()
        # Owners go before borrowers, which they would only revoke again in this same round.
        if (ledger.tree.guaranteed or ledger.reserved_roles) and queue.has_borrowers():
            self._bind_all(at.BIND_OWNER)
        self._bind_all(at.BIND)
        reviewed_after = -1
        while True:
            if self._revoker.revoke_all() and self._bind_all(at.BIND):
                continue
            if reviewed_after == ledger.command_seq or not self._planner.review(is_final=True):
                return
            reviewed_after = ledger.command_seq
            self._bind_all(at.BIND)

    def announce_waiting(self, claims: Iterable[ClaimState]) -> None:
        """Tells each of the round's new claims that is still waiting why."""
        verdicts: dict[Hashable, Verdict] = {}
        for claim in claims:
            if self._ledger.waiting.get(claim.name) is claim:
                alike = self.queue.likeness(claim)
                if alike not in verdicts:
                    verdicts[alike] = self.why_waiting(claim)
                reason, detail = verdicts[alike]
                self._round.command(Pending, claim=claim.name, reason=reason, detail=detail)

    def why_waiting(self, claim: ClaimState) -> Verdict:
        return self.reasons.why_waiting(unit_of(self._ledger, claim))

    def _bind_all(self, goal: int) -> bool:
        """Whether it changed anything."""
        ledger, notes, commands = self._ledger, len(self._round.notes), self._ledger.command_seq
        while True:
            while self._binder.bind_next(goal):
                self._planner.review(is_final=False)
            if not (ledger.holding and self._holds.drop_overtaken()):
                return len(self._round.notes) > notes or ledger.command_seq > commands
            self._holds.bind_gainers()
