"""Seats all waiting members of a gang, or none, as close together as their network allows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import permutations
from typing import Literal

import numpy as np

from tallyard.allocation.fairness.quota import Quota
from tallyard.allocation.fit.domains import Domains, Slots, rules_within
from tallyard.allocation.fit.fitter import Fitter
from tallyard.allocation.fit.overlay import Overlay
from tallyard.allocation.fit.peers import likeness
from tallyard.allocation.fit.placer import Placer, Veto
from tallyard.allocation.fit.request import NO_ROOM, Blocked, Request, Seating, Spot
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.room import Room
from tallyard.model.values import Tier
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex

EXACT_SIZE = 4
"""Up to this many members, the best few nodes of each, in every order, cover every possible fit."""
BACKTRACK_SIZE = 64
SEARCH_STEPS = 2000
_WITHOUT_RULES: tuple[Literal["any"]] = ("any",)

Banned = Set[tuple[str, str]]
"""Claims, each with a node that it may not take."""
Zones = Sequence[Slots | None]
"""Sets of nodes, to be filled in order. None is the whole pool."""


class Seater:
    """A single claim is a gang of one."""

    def __init__(
        self,
        ledger: Ledger,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        index: NodeIndex,
        domains: Domains,
    ) -> None:
        self.ledger = ledger
        self.fitter = fitter
        self.placer = placer
        self.index = index
        self.quota = quota
        self._domains = domains

    def seat(
        self, members: list[ClaimState], banned: Banned = frozenset(), rules: bool = True
    ) -> Seating | Blocked:
        """Spots in network order. Without `rules`, only room and constraints count."""
        head = members[0]
        if rules and head.spec.gang is None and head.hold is None and not banned:
            request = self.fitter.request(head)
            spot = self.placer.find(request)
            return [(head, spot)] if spot else request.blocked
        overlay = Overlay(self.ledger, self.quota, members)
        try:
            for node, room in overlay.rooms.items():
                self.index.suppose(node, room, 0)
            return self._seat_all(members, overlay, banned, rules)
        finally:
            self.index.stop_supposing()

    def _seat_all(
        self, members: list[ClaimState], overlay: Overlay, banned: Banned, rules: bool
    ) -> Seating | Blocked:
        demands = {member: self.fitter.demand(member.spec) for member in members}
        counts = Counter(demands.values())
        copies = {demand: self.index.copies(demand) for demand in counts}
        if members[0].spec.gang and members[0].spec.gang.apart:
            copies = {demand: np.minimum(each, 1) for demand, each in copies.items()}
        totals = {demand: int(copies[demand].sum()) for demand in counts}
        blocked = NO_ROOM
        if any(totals[demand] < count for demand, count in counts.items()):
            return blocked
        # The member that is hardest to place first, and members of one shape together.
        ordered = sorted(members, key=lambda m: (totals[demands[m]], demands[m].physical.items))
        for demand in demands.values():
            overlay.expect(demand.physical)
        for tier in gang_tiers(self.ledger, members[0]) if rules else _WITHOUT_RULES:
            for bans in _bans(members, banned):
                for zones in self._zones_by_windows(members, counts, copies, tier):
                    search = _Search(self, overlay, zones, demands, tier, bans)
                    if seating := search.run(ordered) or self._seat_near_each_other(
                        search, ordered, demands, copies
                    ):
                        return sorted(seating, key=_network_order)
                    if blocked.needs_node_change and search.blocked is not NO_ROOM:
                        blocked = search.blocked
        return blocked

    def _seat_near_each_other(
        self,
        search: "_Search",
        members: list[ClaimState],
        demands: dict[ClaimState, Demand],
        copies: dict[Demand, Slots],
    ) -> Seating | None:
        """The first member that others must be near settles their domain, so each is tried."""
        if not (rules := rules_within(members)):
            return None
        useful = np.flatnonzero(np.sum(list(copies.values()), axis=0))
        homes = {
            label: self._domains.split(useful, label) if label else list(useful[:, None])
            for label in dict.fromkeys(rule.label for _, rule in rules)
        }
        tightest = max(homes, key=lambda label: len(homes[label]))
        rules = [(member, rule) for member, rule in rules if rule.label == tightest]
        sought = {rule.group for _, rule in rules}
        counts = Counter(demands[member] for member in dict(rules))

        def turn(member: ClaimState) -> tuple[bool, bool]:
            is_sought = not sought.isdisjoint(member.spec.groups)
            return not is_sought, is_sought == bool(member.spec.near)

        roomy = (
            home
            for home in homes[tightest]
            if all(copies[demand][home].sum() >= count for demand, count in counts.items())
        )
        return search.run_from(roomy, sorted(members, key=turn))

    def _zones_by_windows(
        self,
        members: list[ClaimState],
        counts: Counter[Demand],
        copies: dict[Demand, Slots],
        tier: str | None,
    ) -> Iterator[Zones]:
        """Domains that no window would cut short come first."""
        gang = members[0].spec.gang
        if self.ledger.windows and gang is not None and (gang.same or gang.gather):
            clear = self.placer.calendar.clear_of_windows(members[0], tier == "firm")
            if clear is not None:
                yield from self._zones(members, counts, {d: n * clear for d, n in copies.items()})
        yield from self._zones(members, counts, copies)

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
                yield self._fewest(part, gang.gather[:depth], room, len(members) * len(counts))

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
        seater: Seater,
        overlay: Overlay,
        zones: Zones,
        demands: dict[ClaimState, Demand],
        tier: Tier | Literal["any"] | None,
        banned: Banned,
    ) -> None:
        self._seater = seater
        self._overlay = overlay
        self._zones = zones
        self._demands = demands
        self._tier = tier
        self._banned = banned
        self._steps = 0
        self._seated: Seating = []
        self.blocked = NO_ROOM

    def run(self, members: list[ClaimState]) -> Seating | None:
        shapes = {(self._demands[member], member.spec.port_count) for member in members}
        alike = len(shapes) == 1 and not any(
            member.spec.host_ports
            or member.spec.device_claims
            or member.retry
            or likeness(member.spec)
            for member in members
        )
        found = self._greedily(members)
        if not found and 1 < len(members) <= EXACT_SIZE and (not alike or self._banned):
            found = any(self._backtrack(list(order)) for order in permutations(members))
        elif not found and not alike and len(members) > 1:
            self._steps = SEARCH_STEPS
            found = self._greedily(members[::-1]) or (
                len(members) <= BACKTRACK_SIZE and self._backtrack(members)
            )
        return self._seated if found else None

    def run_from(self, homes: Iterable[Slots], members: list[ClaimState]) -> Seating | None:
        """With the first member in each of `homes` in turn."""
        for home in homes:
            zones = [home if zone is None else np.intersect1d(home, zone) for zone in self._zones]
            if self._seat(members[0], [], zones) and self._greedily(members[1:]):
                return self._seated
        return None

    def _greedily(self, members: list[ClaimState]) -> bool:
        if all(self._seat(member, []) for member in members):
            return True
        self._undo(0)
        return False

    def _backtrack(self, members: list[ClaimState]) -> bool:
        depth = len(self._seated)
        if depth == len(members):
            return True
        tried: list[Node] = []
        while len(tried) < EXACT_SIZE and (len(members) <= EXACT_SIZE or self._steps > 0):
            self._steps -= 1
            if (spot := self._seat(members[depth], tried)) is None:
                break
            tried.append(spot.node)
            if self._backtrack(members):
                return True
            self._undo(depth)
        return False

    def _seat(self, member: ClaimState, tried: list[Node], zones: Zones = ()) -> Spot | None:
        veto: Veto | None = None
        if tried or self._banned:

            def veto(spot: Spot) -> bool:
                return spot.node in tried or (member.name, spot.node.name) in self._banned

        overlay = self._overlay
        overlay.expect(self._demands[member].physical, -1)
        request = self._request(member)
        for zone in zones or self._zones:
            if spot := self._seater.placer.find(request, overlay, zone, veto):
                overlay.seat(member, spot)
                self._seated.append((member, spot))
                self._show(spot.node)
                return spot
        overlay.expect(self._demands[member].physical)
        if self.blocked.needs_node_change and request.blocked is not NO_ROOM:
            self.blocked = request.blocked
        return None

    def _undo(self, keep: int) -> None:
        while len(self._seated) > keep:
            member, spot = self._seated.pop()
            self._overlay.unseat(member, spot.node)
            self._overlay.expect(self._demands[member].physical)
            self._show(spot.node)

    def _show(self, node: Node) -> None:
        room, seats = self._overlay.room(node), self._overlay.seats[node]
        if seats and (gang := next(iter(seats)).spec.gang) and gang.apart:
            room = Room({}, 0, room.banks, {})  # Or each member would try all earlier ones' nodes.
        self._seater.index.suppose(node, room, len(seats))

    def _request(self, member: ClaimState) -> Request:
        if self._tier == "any":
            return self._seater.fitter.request_without_rules(member)
        return self._seater.fitter.request(member, self._tier, self._overlay.taken)


def gang_tiers(ledger: Ledger, member: ClaimState) -> tuple[Tier | None, ...]:
    """All members get the same tier: firm only if all of them can be."""
    if member.spec.tier is not None or member.spec.gang is None:
        return (member.spec.tier,)
    if not ledger.settings.revocable_by_default:
        return ("firm",)
    placed = next((other.grant for other in ledger.gang_of(member) if other.grant), None)
    return ("firm", "lent") if placed is None else (placed.tier,)


def orders_to_try(members: list[ClaimState], fitter: Fitter) -> list[list[ClaimState]]:
    """A small gang of mixed shapes may fit only if it is seated in another order."""
    if not 1 < len(members) <= EXACT_SIZE:
        return [members]
    demands = {member: (fitter.demand(member.spec), likeness(member.spec)) for member in members}
    orders: dict[tuple[object, ...], list[ClaimState]] = {}
    for order in permutations(members):
        orders.setdefault(tuple(map(demands.__getitem__, order)), list(order))
    return list(orders.values())


def _bans(members: list[ClaimState], banned: Banned) -> Iterator[Banned]:
    """After a failure, all keep off the nodes that failed; or else each off its own latest."""
    failed = {m.name: m.retry.failed_nodes for m in members if m.retry and m.retry.failed_nodes}
    if failed:
        nodes = {node for own in failed.values() for node in own}
        yield banned | {(member.name, node) for member in members for node in nodes}
        yield banned | {(name, own[-1]) for name, own in failed.items()}
    yield banned


def _network_order(seat: tuple[ClaimState, Spot]) -> tuple[object, ...]:
    claim, spot = seat
    levels = reversed(claim.spec.gang.gather) if claim.spec.gang else ()
    return [spot.node.spec.labels.get(level, "") for level in levels], spot.node.name, claim.arrival
