"""Victims and seats for one claim or gang, checked exactly in the pool as it will be."""

from collections import Counter
from collections.abc import Collection, Iterable

from tallyard.allocation.fairness.rights import Rights, beyond_limits
from tallyard.allocation.fairness.shares import Shares
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.placer import Placer
from tallyard.allocation.fit.request import Request, Seating, Spot
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.gang import GangState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.model.resources import Amounts, add_amounts
from tallyard.model.values import Tier, role_is_within

Harm = tuple[int, int, int]
"""The highest priority, the work lost, and less the oldest grant's `seq`."""
_NO_HARM: Harm = -(2**31) - 1, 0, 0


class Clearance:
    """Without `rights`, the claimant is an owner: it may revoke any borrower, but only for a seat
    inside its guarantee or reservation."""

    def __init__(
        self,
        ledger: Ledger,
        shares: Shares,
        fitter: Fitter,
        placer: Placer,
        overlay: Overlay,
        rights: Rights | None,
        keeps_budgets: bool = False,
    ) -> None:
        self._ledger = ledger
        self._shares = shares
        self._fitter = fitter
        self._placer = placer
        self._rights = rights
        self._keeps_budgets = keeps_budgets
        self.overlay = overlay
        self.victims: dict[ClaimState, None] = {}
        """The ones chosen. The overlay's `gone` has the rest of their gangs too."""
        self._requests: dict[ClaimState, Request] = {}
        self._chosen_of: dict[GangState, list[ClaimState]] = {}
        self._lost: dict[Role, Amounts] = {}
        self._charge: Amounts = {}
        self._may_have_excess = False

    @property
    def seating(self) -> Seating:
        return [seat for seats in self.overlay.seats.values() for seat in seats.items()]

    def reason(self, victim: ClaimState) -> str:
        if self._rights is None:
            return "guarantee"
        return "priority" if victim.spec.role == self._role.name else "fairness"

    def begin(
        self, members: list[ClaimState], tier: Tier | None, for_limits: list[ClaimState]
    ) -> None:
        self._head, self._tier = members[0], tier
        self._role = self._ledger.roles[members[0].spec.role]
        for member in members:
            self.overlay.expect(self._fitter.demand(member.spec).physical)
        for victim in for_limits:
            if self._may_revoke(victim, ()):
                self._add(victim)
        self._may_have_excess = bool(for_limits)

    def request(self, member: ClaimState) -> Request:
        physical = self._fitter.demand(member.spec).physical
        self.overlay.expect(physical, -1)
        return self._fitter.request(member, self._tier, self.overlay.taken)

    def seat(self, member: ClaimState, node: Node, proposed: list[ClaimState]) -> bool:
        request = self.request(member)
        victims = self.victims_for(request, request, node, proposed)
        if victims is not None and self.take_seat(request, node, victims):
            return True
        self.overlay.expect(request.demand.physical)
        return False

    def victims_for(
        self, goal: Request, request: Request, node: Node, proposed: list[ClaimState]
    ) -> list[ClaimState] | None:
        """Those with which the goal fits there, less any that the request can do without."""
        if self._fit(request, node):
            return []
        if not self._fitter.admits(request, node):
            return None
        free = self.overlay.room(node).free
        lacking = [n for n, amount in request.demand.physical.items if amount > free.get(n, 0)]
        added: list[ClaimState] = []
        for victim in self._candidates(node, proposed):
            if self._may_revoke(victim, lacking):
                self._add(victim)
                added.append(victim)
                if (len(added) >= len(proposed) or victim.spec.gang) and self._fit(goal, node):
                    break
        else:
            if not self._fit(goal, node):
                self._drop_all(added)
                return None
        for order in (added[::-1], added):
            kept = self._drop_unneeded(order, goal, node)
            kept = kept if goal is request else self._drop_unneeded(kept, request, node)
            is_fair = self._rights is None or self._rights.is_fair(self._lost)
            self._drop_all(kept)
            if is_fair:
                return kept
            for victim in added:
                self._add(victim)
        self._drop_all(added)
        return None

    def fits(self, request: Request, node: Node, victims: list[ClaimState]) -> bool:
        for victim in victims:
            self._add(victim)
        spot = self._fit(request, node)
        self._drop_all(victims)
        return spot is not None

    def take_seat(self, request: Request, node: Node, victims: list[ClaimState]) -> bool:
        for victim in victims:
            self._add(victim)
        if (spot := self._fit(request, node)) is None:
            self._drop_all(victims)
            return False
        if self._requests:
            self._may_have_excess |= any(map(self._frees_more, victims))
        self.overlay.seat(request.claim, spot)
        self._requests[request.claim] = request
        add_amounts(self._charge, spot.charge.items)
        return True

    def finish(self) -> bool:
        """Meets the limits, and spares those whom later victims have made needless."""
        if self._ledger.tree.limited and not self._meet_limits():
            return False
        if self._may_have_excess:
            requests = {request.demand: request for request in self._requests.values()}.values()
            roomy = [n for n in list(self.overlay.rooms) if any(self._fit(r, n) for r in requests)]
            for victim in sorted(self.victims, key=self._price, reverse=True):
                self._spare(victim, roomy)
        if self._rights is not None and not self._rights.is_fair(self._lost):
            return False
        return self._is_worth_it()

    def breaks_a_budget(self, further: Collection[ClaimState] = ()) -> bool:
        """Whether the victims so far do or, if given, these further ones would."""
        ledger, budgets = self._ledger, self._ledger.groups.budgets
        victims = [each for each in {*self.overlay.gone, *further} if each.bound]
        for group in {g for each in further or victims for g in each.spec.groups if g in budgets}:
            members = ledger.groups.members[group]
            count = sum(each in members for each in (*victims, *ledger.leaving.values()))
            if count > budgets[group].revocations:
                return True
        return False

    def with_gangs(self, victims: list[ClaimState]) -> list[ClaimState]:
        """All who end if these do: a gang goes whole once it loses more than it can spare."""
        gangs = Counter(victim.spec.gang.name for victim in victims if victim.spec.gang)
        whole = (
            gang
            for name, count in gangs.items()
            if count > (gang := self._ledger.gangs[name]).spare
        )
        members = (member for gang in whole for member in gang.members.values() if _runs(member))
        return list(dict.fromkeys((*victims, *members)))

    def harm(self, victims: Collection[ClaimState]) -> Harm:
        if not victims:
            return _NO_HARM
        ledger, work = self._ledger, 0
        for victim in victims:
            size = self._shares.dominant(charged(ledger, victim.placed).amounts)
            work += size * (ledger.time - victim.placed.time + 1)
        return max(v.spec.priority for v in victims), work, -min(v.placed.seq for v in victims)

    def _price(self, victim: ClaimState) -> Harm:
        return self.harm(self.with_gangs([victim]))

    def _frees_more(self, victim: ClaimState) -> bool:
        """Whether it frees more than one member takes, so that it might replace earlier victims."""
        wanted = next(iter(self._requests.values())).demand.physical
        return victim.spec.gang is not None or not victim.spec.resources <= wanted

    def _candidates(self, node: Node, proposed: list[ClaimState]) -> Iterable[ClaimState]:
        yield from (victim for victim in proposed if victim.placed.node == node.name)
        gone = self.overlay.gone
        yield from sorted(
            (c for c in node.claims.values() if c.revocable and c not in gone), key=self._price
        )

    def _may_revoke(self, victim: ClaimState, lacking: Collection[str]) -> bool:
        if not victim.revocable or victim in self.overlay.gone:
            return False
        ending = [victim]
        if (spec := victim.spec.gang) is not None:
            gang, own = self._ledger.gangs[spec.name], self._head.spec.gang
            members = [member for member in gang.members.values() if _runs(member)]
            # A gang that began prebind in this round is left alone, or the round might not end.
            is_new = any(m.in_prebind and m.placed.seq > self._ledger.round_began for m in members)
            if (
                is_new
                or (own and own.name == spec.name)
                or any(m.placed.tier == "firm" for m in members)
            ):
                return False
            if len(self._chosen_of.get(gang, ())) >= gang.spare:
                ending = members
        if self._keeps_budgets and self.breaks_a_budget(ending):
            return False
        return self._rights is None or self._rights.reason(ending, lacking) is not None

    def _add(self, victim: ClaimState) -> None:
        self.victims[victim] = None
        self._follow(victim, True)

    def _drop(self, victim: ClaimState) -> None:
        del self.victims[victim]
        self._follow(victim, False)

    def _drop_all(self, victims: list[ClaimState]) -> None:
        for victim in victims:
            self._drop(victim)

    def _follow(self, victim: ClaimState, is_chosen: bool) -> None:
        """An elastic gang loses only the chosen members, as long as it can spare them."""
        if victim.spec.gang is None:
            self._set_gone(victim, is_chosen)
            return
        gang = self._ledger.gangs[victim.spec.gang.name]
        chosen = self._chosen_of.setdefault(gang, [])
        (chosen.append if is_chosen else chosen.remove)(victim)
        for member in filter(_runs, gang.members.values()):
            self._set_gone(member, len(chosen) > gang.spare or member in self.victims)

    def _set_gone(self, claim: ClaimState, is_gone: bool) -> None:
        if is_gone != (claim in self.overlay.gone):
            (self.overlay.remove if is_gone else self.overlay.restore)(claim)
            lost = self._lost.setdefault(self._ledger.roles[claim.spec.role], {})
            add_amounts(lost, charged(self._ledger, claim.placed).items, 1 if is_gone else -1)

    def _fit(self, request: Request, node: Node) -> Spot | None:
        spot = self._fitter.fit(request, node, self.overlay)
        if spot is None or (self._rights is None and not spot.entitled):
            return None
        if not self._fitter.admits(request, node) or self._placer.obstacle(request):
            return None
        return None if self._placer.refusal(request, spot, self.overlay) else spot

    def _drop_unneeded(
        self, victims: list[ClaimState], goal: Request, node: Node
    ) -> list[ClaimState]:
        kept = []
        for victim in victims:
            self._drop(victim)
            if self._fit(goal, node) is None:
                self._add(victim)
                kept.append(victim)
        return kept

    def _meet_limits(self) -> bool:
        """Structured devices count only once chosen, so the kernel's victims may be too few."""
        claims = self._ledger.claims.values()
        while beyond := beyond_limits(self._role, self._charge, self._lost):
            level, names = next(iter(beyond.items()))
            useful = (
                claim
                for claim in claims
                if claim.revocable
                and role_is_within(claim.spec.role, level.name)
                and charged(self._ledger, claim.placed).amounts.keys() & names
                and self._may_revoke(claim, names)
            )
            if (victim := min(useful, key=self._price, default=None)) is None:
                return False
            self._add(victim)
            self._may_have_excess = True
        return True

    def _spare(self, victim: ClaimState, roomy: list[Node]) -> None:
        """If the members seated where it runs can be seated again: beside it, or on `roomy`."""
        ledger, overlay = self._ledger, self.overlay
        nodes = {ledger.nodes[m.placed.node]: None for m in ledger.gang_of(victim) if _runs(m)}
        seats = [(claim, node) for node in nodes for claim in overlay.seats.get(node, ())]
        before = [(claim, overlay.unseat(claim, node)) for claim, node in seats]
        self._drop(victim)
        again: Seating = []
        if not beyond_limits(self._role, self._charge, self._lost):
            for claim, node in seats:
                same = claim.spec.gang.same if claim.spec.gang else None
                near = (
                    n
                    for n in roomy
                    if not same or n.spec.labels.get(same) == node.spec.labels[same]
                )
                spots = (self._fit(self._requests[claim], each) for each in (node, *near))
                if (spot := next(filter(None, spots), None)) is None:
                    break
                overlay.seat(claim, spot)
                again.append((claim, spot))
            else:
                return
        for claim, spot in again:
            overlay.unseat(claim, spot.node)
        self._add(victim)
        for claim, spot in before:
            overlay.seat(claim, spot)

    def _is_worth_it(self) -> bool:
        """Room is held only while a revoked claim is in the way. Victims in prebind go at once,
        with no `revoke` to say for whom, so they stay until nothing else is."""
        gone, nodes = (
            self.overlay.gone,
            [node for node, seats in self.overlay.seats.items() if seats],
        )
        if any(not victim.in_prebind for victim in gone):
            return True
        is_awaiting = any(level.limit and level.leaving for level in self._role.path)
        awaited = [node for node in nodes if any(c.leaving for c in node.claims.values())]
        if not gone:
            return is_awaiting or bool(awaited)
        return all(self._fits_now(node) for node in awaited)

    def _fits_now(self, node: Node) -> bool:
        free = dict(node.room.free)
        for claim in self.overlay.gone:
            add_amounts(free, claim.spec.resources.items if claim.placed.node == node.name else ())
        for spot in self.overlay.seats[node].values():
            add_amounts(free, spot.resources.items, -1)
        return min(free.values(), default=0) >= 0


def _runs(member: ClaimState) -> bool:
    return member.grant is not None and not member.revoked
