"""Why a claim waits: the first reason that holds."""

from tallyard.allocation.fitter import Fitter
from tallyard.allocation.gangs import GangPlacer
from tallyard.allocation.placer import Placer
from tallyard.allocation.quota import Quota, Terms
from tallyard.allocation.waitlist import is_complete
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import PendingReason
from tallyard.model.quantities import as_number
from tallyard.model.resources import NOTHING
from tallyard.placement.index import NodeIndex

Verdict = tuple[PendingReason, str]


class Reasons:
    def __init__(
        self,
        ledger: Ledger,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        gangs: GangPlacer,
        index: NodeIndex,
    ) -> None:
        self._ledger = ledger
        self._quota = quota
        self._fitter = fitter
        self._placer = placer
        self._gangs = gangs
        self._index = index

    def why_waiting(self, claim: ClaimState, expecting: bool = False) -> Verdict:
        """The same for all waiting members of a gang."""
        ledger, spec = self._ledger, claim.spec
        gang = ledger.gang_of(claim)
        if spec.adopt is not None:
            return "constraints", f"its node {spec.adopt.node} is not up"
        if spec.gang is not None and not is_complete(gang):
            present = sum(not member.revoked for member in gang)
            return "gang", f"{present} of the {spec.gang.size} members of {spec.gang.name} are here"
        members = [member for member in gang if member.grant is None]
        if obstacle := next(filter(None, map(self._obstacle, members)), None):
            return "constraints", obstacle
        if claim.hold is not None or expecting:
            return "revoking", "it will be bound when revoked claims have been released"
        charge = sum((self._fitter.demand(m.spec).physical for m in members), NOTHING)
        terms = self._quota.terms(ledger.roles[spec.role], charge)
        if terms.over_limit:
            role, name = terms.over_limit
            used, most = as_number(role.used.get(name, 0)), as_number(role.limit[name])
            return "limit", f"role {role.name} uses {used} of its limit of {most} {name}"
        ruled = terms.short or ledger.reserved_roles or ledger.settings.revocable_by_default
        if (ruled or spec.device_claims) and claim.due is None and self._fits_anyhow(members):
            return self._rule_in_the_way(claim, terms)
        return "capacity", self._lack(claim)

    def _obstacle(self, claim: ClaimState) -> str | None:
        request = self._fitter.request_without_rules(claim)
        if obstacle := self._placer.obstacle(request):
            return obstacle
        if self._index.any_admitted(request.demand.constraints):
            return None
        if not self._ledger.nodes:
            return "the pool has no nodes"
        return f"no node matches the selector and tolerations of {claim.name}"

    def _fits_anyhow(self, members: list[ClaimState]) -> bool:
        if members[0].spec.gang is not None:
            return self._gangs.find(members, rules=False) is not None
        return self._placer.find(self._fitter.request_without_rules(members[0])) is not None

    def _rule_in_the_way(self, claim: ClaimState, terms: Terms) -> Verdict:
        ledger = self._ledger
        if claim.spec.device_claims and claim.spec.gang is None:
            spot = self._placer.find(self._fitter.request_without_rules(claim))
            charge = ledger.inventory.charge(spot.allocations if spot else ())
            terms = self._quota.terms(ledger.roles[claim.spec.role], claim.spec.resources + charge)
            if terms.over_limit:
                role, name = terms.over_limit
                return "limit", f"its devices would take role {role.name} over its limit of {name}"
        if claim.spec.tier in (None, "firm") and terms.short:
            name = terms.short[0].name
            return "guarantee", f"the free {name} is guaranteed to other roles; it could be lent"
        if claim.spec.tier == "firm" and ledger.settings.revocable_by_default and not terms.inside:
            return "guarantee", "in this pool only a guarantee or a reservation gives firm"
        if ledger.reserved_roles:
            return "guarantee", "the free resources are reserved for other roles"
        return "capacity", self._lack(claim)

    def _lack(self, claim: ClaimState) -> str:
        spec = claim.spec
        if claim.due is not None:
            return f"its last attempt failed; it is tried again at {claim.due}"
        if spec.gang is not None:
            return f"no set of nodes has room for all of gang {spec.gang.name}"
        if unknown := [name for name in spec.resources.amounts if name not in self._ledger.totals]:
            return f"no node has any {unknown[0]}"
        what = "a set of devices as good as an empty node's" if spec.links == "best" else "room"
        aside = ", or it is set aside for an older claim" if self._ledger.set_aside else ""
        vetoed = ", or a plug-in refuses it" if self._ledger.settings.plugins else ""
        return f"no node that matches has {what} for it{aside}{vetoed}"
