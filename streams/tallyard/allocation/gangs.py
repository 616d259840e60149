"""Places all waiting members of a gang, or none, as close together as their network allows."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import permutations

import numpy as np

from tallyard.allocation.domains import Domains, Slots
from tallyard.allocation.fitter import Fitter
from tallyard.allocation.grants import Trial, trial
from tallyard.allocation.placer import Placer, Veto
from tallyard.allocation.quota import Quota
from tallyard.allocation.request import Request, Spot
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.resources import NOTHING
from tallyard.model.values import Tier
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex

EXACT_SIZE = 4
"""Up to this many members, the best few nodes of each, in every order, cover every possible fit."""
BACKTRACK_SIZE = 64
SEARCH_STEPS = 2000

Seating = list[tuple[ClaimState, Spot]]
Banned = Set[tuple[str, str]]
"""Claims, each with a node that it may not take."""
Zones = Sequence[Sequence[Node] | None]
"""Sets of nodes, to be filled in order. None is the whole pool."""


class GangPlacer:
    def __init__(
        self, ledger: Ledger, fitter: Fitter, placer: Placer, index: NodeIndex, domains: Domains
    ) -> None:
        self.ledger = ledger
        self.fitter = fitter
        self.placer = placer
        self._index = index
        self._domains = domains

    def find(
        self, members: list[ClaimState], banned: Banned = frozenset(), rules: bool = True
    ) -> Seating | None:
        """Spots in network order. Without `rules`, quota and reservations are ignored."""
        demands = {member: self.fitter.demand(member.spec) for member in members}
        counts = Counter(demands.values())
        copies = {demand: self._index.copies(demand) for demand in counts}
        if any(copies[demand].sum() < count for demand, count in counts.items()):
            return None
        ordered = sorted(members, key=lambda member: _size_order(demands[member], copies))
        for tier in gang_tiers(self.ledger, members[0]) if rules else (None,):
            for bans in _bans(members, banned):
                for zones in self._zones(members, counts, copies):
                    if seating := _Search(self, zones, demands, tier, bans).run(ordered):
                        return sorted(seating, key=_network_order)
        return None

    def _zones(
        self, members: list[ClaimState], counts: Counter[Demand], copies: dict[Demand, Slots]
    ) -> Iterator[Zones]:
        """The tightest level first; in a level, the domain that the gang fills best."""
        gang = members[0].spec.gang
        if gang is None or (gang.same is None and not gang.gather):
            yield [None]
            return
        room = np.sum(list(copies.values()), axis=0)
        useful = np.flatnonzero(room)
        homes = list(self._domains.allowed(members, useful))
        running = self._domains.running_nodes(members[0])
        for depth in range(len(gang.gather) + 1):
            parts = homes
            if depth < len(gang.gather):
                parts = [p for home in homes for p in self._domains.split(home, gang.gather[depth])]
                if running:
                    parts = self._beside(parts, gang.gather[depth], running)
            roomy = [p for p in parts if all(copies[d][p].sum() >= n for d, n in counts.items())]
            for part in sorted(roomy, key=lambda part: int(room[part].sum())):
                inner = self._fewest(part, gang.gather[:depth], room, len(members) * len(counts))
                yield [self._domains.nodes(zone) for zone in inner]

    def _beside(self, parts: list[Slots], label: str, running: list[Node]) -> list[Slots]:
        values = {node.spec.labels.get(label) for node in running}
        return [p for p in parts if self._domains.nodes(p[:1])[0].spec.labels[label] in values]

    def _fewest(self, part: Slots, levels: tuple[str, ...], room: Slots, need: int) -> list[Slots]:
        """Spans few lower domains: the roomiest first, then the tightest that holds the rest."""
        if not levels:
            return [part]
        left = self._domains.split(part, levels[-1])
        unlabelled = np.setdiff1d(part, np.concatenate(left)) if left else part
        left.sort(key=lambda lower: -int(room[lower].sum()))
        zones: list[Slots] = []
        while left:
            enough = sum(1 for lower in left if room[lower].sum() >= need) if need > 0 else 0
            lower = left.pop(max(enough - 1, 0))
            zones += self._fewest(lower, levels[:-1], room, need)
            need -= int(room[lower].sum())
        return [*zones, unlabelled]


class _Search:
    def __init__(
        self,
        owner: GangPlacer,
        zones: Zones,
        demands: dict[ClaimState, Demand],
        tier: Tier | None,
        banned: Banned,
    ) -> None:
        self._owner = owner
        self._zones = zones
        self._demands = demands
        self._tier = tier
        self._banned = banned
        self._steps = 0

    def run(self, members: list[ClaimState]) -> Seating | None:
        alike = len(set(self._demands.values())) == 1 and not any(
            member.spec.host_ports or member.spec.device_claims or member.retry
            for member in members
        )
        with trial(self._owner.ledger) as attempt:
            found = self._greedily(attempt, members)
            if not found and len(members) <= EXACT_SIZE and (not alike or self._banned):
                orders = permutations(members)
                found = any(self._backtrack(attempt, list(order)) for order in orders)
            elif not found and not alike:
                self._steps = SEARCH_STEPS
                found = self._greedily(attempt, members[::-1]) or (
                    len(members) <= BACKTRACK_SIZE and self._backtrack(attempt, members)
                )
            return list(attempt.placed) if found else None

    def _greedily(self, attempt: Trial, members: list[ClaimState]) -> bool:
        for member in members:
            if (spot := self._best(member, [])) is None:
                attempt.undo()
                return False
            attempt.place(member, spot)
        return True

    def _backtrack(self, attempt: Trial, members: list[ClaimState]) -> bool:
        depth = len(attempt.placed)
        if depth == len(members):
            return True
        tried: list[Node] = []
        while len(tried) < EXACT_SIZE and (len(members) <= EXACT_SIZE or self._steps > 0):
            self._steps -= 1
            if (spot := self._best(members[depth], tried)) is None:
                break
            tried.append(spot.node)
            attempt.place(members[depth], spot)
            if self._backtrack(attempt, members):
                return True
            attempt.undo(depth)
        return False

    def _best(self, member: ClaimState, tried: list[Node]) -> Spot | None:
        veto: Veto | None = None
        if tried or self._banned:

            def veto(spot: Spot) -> bool:
                return spot.node in tried or (member.name, spot.node.name) in self._banned

        request = self._request(member)
        for zone in self._zones:
            if spot := self._owner.placer.find(request, zone, veto):
                return spot
        return None

    def _request(self, member: ClaimState) -> Request:
        if self._tier is None:
            return self._owner.fitter.request_without_rules(member)
        return self._owner.fitter.request(member, self._demands[member], self._tier)


def gang_tiers(ledger: Ledger, member: ClaimState) -> tuple[Tier, ...]:
    """All members get the same tier: firm only if all of them can be."""
    if member.spec.tier is not None:
        return (member.spec.tier,)
    placed = next((other.grant for other in ledger.gang_of(member) if other.grant), None)
    if not ledger.settings.revocable_by_default:
        return ("firm",)
    return ("firm", "lent") if placed is None else (placed.tier,)


def joint_requests(
    ledger: Ledger, quota: Quota, fitter: Fitter, members: list[ClaimState], tier: Tier | None
) -> list[Request]:
    """On the terms of the whole gang. Where only a guarantee gives firm, it must also name
    something that each member asks for."""
    role = ledger.roles[members[0].spec.role]
    demands = [fitter.demand(member.spec, tier) for member in members]
    whole = quota.terms(role, sum((demand.physical for demand in demands), NOTHING))
    terms = dict.fromkeys(demands, whole)
    if whole.inside and ledger.settings.revocable_by_default:
        terms = {d: whole._replace(inside=quota.terms(role, d.physical).inside) for d in terms}
    return [fitter.request(m, d, tier, terms[d]) for m, d in zip(members, demands, strict=True)]


def other_orders(requests: list[Request]) -> list[list[Request]]:
    """For a small gang of mixed shapes, which may fit only if it is seated in another order."""
    if len(requests) > EXACT_SIZE:
        return []
    orders: dict[tuple[Demand, ...], list[Request]] = {}
    for order in permutations(requests):
        orders.setdefault(tuple(request.demand for request in order), list(order))
    return list(orders.values())[1:]


def _bans(members: list[ClaimState], banned: Banned) -> Iterator[Banned]:
    """After a failure, all keep off the nodes that failed; or else each off its own latest."""
    failed = {m.name: m.retry.failed_nodes for m in members if m.retry and m.retry.failed_nodes}
    if failed:
        nodes = {node for own in failed.values() for node in own}
        yield banned | {(member.name, node) for member in members for node in nodes}
        yield banned | {(name, own[-1]) for name, own in failed.items()}
    yield banned


def _size_order(demand: Demand, copies: dict[Demand, Slots]) -> tuple[object, ...]:
    """The member that is hardest to place first, and members of one shape together."""
    return int(copies[demand].sum()), demand.physical.items


def _network_order(seat: tuple[ClaimState, Spot]) -> tuple[object, ...]:
    claim, spot = seat
    levels = reversed(claim.spec.gang.gather) if claim.spec.gang else ()
    return [spot.node.spec.labels.get(level, "") for level in levels], spot.node.name, claim.arrival
