"""When a waiting claim, or gang, has the right to revoke another."""

from collections.abc import Hashable, Iterable

from tallyard.allocation.exposure import Exposure
from tallyard.allocation.shares import Party, Shares, rivals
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
        self._standing: dict[Role, tuple[Party, int] | None] = {}
        self._fair: dict[Hashable, bool] = {}

    def rival_tops(self, exposure: Exposure) -> list[Role]:
        """The top roles under which fairness or priority could find it a victim."""
        own = self._role.path[-1]
        share = self._shares.held_share((own, False), self._charge.amounts)
        tops = [top for top in exposure.at_least(share) if top is not own]
        if own.borrowers and (own.children or min(self._ledger.borrowers) < self._priority):
            tops.append(own)
        return tops

    def reason(self, victim: ClaimState, entitled: bool) -> str | None:
        """For revoking this victim's gang and no other."""
        if entitled:
            return "guarantee"
        role = self._ledger.roles[victim.spec.role]
        if role is self._role:
            members = self._ledger.gang_of(victim)
            return "priority" if all(m.spec.priority < self._priority for m in members) else None
        if self._against(role) is None:
            return None
        alike = victim if victim.spec.gang else (role, charged(self._ledger, victim.placed))
        if alike not in self._fair:
            self._fair[alike] = self.is_fair(self._ledger.gang_of(victim))
        return "fairness" if self._fair[alike] else None

    def is_fair(self, victims: Iterable[ClaimState]) -> bool:
        """Whether each other role, without its victims, still has the higher share and its
        guarantee."""
        lost = self._losses(victims)
        parties: dict[Party, tuple[int, Amounts]] = {}
        for role, amounts in lost.items():
            if role is not self._role:
                standing = self._against(role)
                if standing is None:
                    return False
                add_amounts(parties.setdefault(standing[0], (standing[1], {}))[1], amounts.items())
        return all(
            mine <= self._shares.held_share(party, amounts, -1)
            for party, (mine, amounts) in parties.items()
        ) and self._guarantees_are_kept(lost)

    def stays_within_limit(self, victims: Iterable[ClaimState]) -> bool:
        limited = [level for level in self._role.path if level.limit]
        lost = _by_subtree(self._losses(victims)) if limited else {}
        for level in limited:
            for name in level.limit.keys() & self._charge.amounts.keys():
                gone = level.leaving.get(name, 0) + lost.get(level, {}).get(name, 0)
                if level.used.get(name, 0) - gone + self._charge.amounts[name] > level.limit[name]:
                    return False
        return True

    def _against(self, role: Role) -> tuple[Party, int] | None:
        """The party that the role competes as, and the claimant's share with its claim."""
        if role not in self._standing:
            mine, theirs = rivals(self._role, role)
            share = self._shares.held_share(theirs)
            with_claim = self._shares.held_share(mine, self._charge.amounts)
            # With equal shares that neither claim moves, the two would revoke each other for ever.
            behind = with_claim <= share and self._shares.held_share(mine) < share
            self._standing[role] = (theirs, with_claim) if behind else None
        return self._standing[role]

    def _guarantees_are_kept(self, lost: dict[Role, Amounts]) -> bool:
        for level, amounts in _by_subtree(lost).items():
            if level not in self._role.path:
                for name in level.guarantee.keys() & amounts.keys():
                    left = level.used.get(name, 0) - level.leaving.get(name, 0) - amounts[name]
                    if left < level.guarantee[name]:
                        return False
        return True

    def _losses(self, victims: Iterable[ClaimState]) -> dict[Role, Amounts]:
        lost: dict[Role, Amounts] = {}
        for victim in victims:
            if victim.grant is not None and not victim.revoked:
                amounts = lost.setdefault(self._ledger.roles[victim.spec.role], {})
                add_amounts(amounts, charged(self._ledger, victim.grant).items)
        return lost


def _by_subtree(lost: dict[Role, Amounts]) -> dict[Role, Amounts]:
    totals: dict[Role, Amounts] = {}
    for role, amounts in lost.items():
        for level in role.path:
            add_amounts(totals.setdefault(level, {}), amounts.items())
    return totals
