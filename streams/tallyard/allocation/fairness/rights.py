"""When a waiting claim, or gang, that is inside no guarantee has the right to revoke another."""

from collections.abc import Collection, Iterable

from tallyard.allocation.fairness.shares import Party, Shares, held, rivals, weight_of
from tallyard.ledger.accounts import charged
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role
from tallyard.model.resources import Amounts, Resources, add_amounts


class Rights:
    """Of one claimant, in the ledger as it stands."""

    def __init__(
        self, ledger: Ledger, shares: Shares, role: Role, priority: int, charge: Resources
    ) -> None:
        self._ledger = ledger
        self._shares = shares
        self._role = role
        self._priority = priority
        self._charge = charge
        self._standing: dict[Role, tuple[Party, Party, int] | None] = {}

    def reason(self, victims: list[ClaimState], lacking: Collection[str]) -> str | None:
        """For revoking this claim, or gang, and no other, to get the resources `lacking`."""
        ledger = self._ledger
        if any(each.placed.time + ledger.settings.min_run_ms > ledger.time for each in victims):
            return None
        role = ledger.roles[victims[0].spec.role]
        if role is self._role:
            return "priority" if all(v.spec.priority < self._priority for v in victims) else None
        standing = self._against(role)
        if standing is None or not self._holds_no_more(standing[0], standing[1], lacking):
            return None
        return "fairness" if self.is_fair(self.losses(victims)) else None

    def is_fair(self, lost: dict[Role, Amounts]) -> bool:
        """Whether each other role, without its victims, still has the higher share and its
        guarantee."""
        parties: dict[Party, tuple[int, Amounts]] = {}
        for role, amounts in lost.items():
            if role is not self._role and amounts:
                standing = self._against(role)
                if standing is None:
                    return False
                add_amounts(parties.setdefault(standing[1], (standing[2], {}))[1], amounts.items())
        return all(
            mine <= self._shares.held_share(party, amounts, -1)
            for party, (mine, amounts) in parties.items()
        ) and self._guarantees_are_kept(lost)

    def losses(self, victims: Iterable[ClaimState]) -> dict[Role, Amounts]:
        lost: dict[Role, Amounts] = {}
        for victim in victims:
            amounts = lost.setdefault(self._ledger.roles[victim.spec.role], {})
            add_amounts(amounts, charged(self._ledger, victim.placed).items)
        return lost

    def _against(self, role: Role) -> tuple[Party, Party, int] | None:
        """The parties that the two roles compete as, and the claimant's share with its claim."""
        if role not in self._standing:
            mine, theirs = rivals(self._role, role)
            share = self._shares.held_share(theirs)
            with_claim = self._shares.held_share(mine, self._charge.amounts)
            # With equal shares that neither claim moves, the two would revoke each other for ever.
            behind = with_claim <= share and self._shares.held_share(mine) < share
            self._standing[role] = (mine, theirs, with_claim) if behind else None
        return self._standing[role]

    def _holds_no_more(self, mine: Party, theirs: Party, names: Collection[str]) -> bool:
        have, asked, their = held(mine), self._charge.amounts, held(theirs)
        return all(
            (have.get(name, 0) + asked.get(name, 0)) * weight_of(theirs)
            <= their.get(name, 0) * weight_of(mine)
            for name in names
        )

    def _guarantees_are_kept(self, lost: dict[Role, Amounts]) -> bool:
        for level, amounts in by_subtree(lost).items() if self._ledger.tree.guaranteed else ():
            if level not in self._role.path:
                for name in level.guarantee.keys() & amounts.keys():
                    left = level.used.get(name, 0) - level.leaving.get(name, 0) - amounts[name]
                    if left < level.guarantee[name]:
                        return False
        return True


def beyond_limits(role: Role, charge: Amounts, lost: dict[Role, Amounts]) -> dict[Role, list[str]]:
    """The limits that the charge would pass even when these and earlier victims have gone."""
    found: dict[Role, list[str]] = {}
    limited = [level for level in role.path if level.limit]
    gone = by_subtree(lost) if limited else {}
    for level in limited:
        for name in sorted(level.limit.keys() & charge.keys()):
            freed = level.leaving.get(name, 0) + gone.get(level, {}).get(name, 0)
            if level.used.get(name, 0) - freed + charge[name] > level.limit[name]:
                found.setdefault(level, []).append(name)
    return found


def by_subtree(lost: dict[Role, Amounts]) -> dict[Role, Amounts]:
    totals: dict[Role, Amounts] = {}
    for role, amounts in lost.items():
        for level in role.path:
            add_amounts(totals.setdefault(level, {}), amounts.items())
    return totals
