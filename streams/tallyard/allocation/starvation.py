"""Sets nodes aside for claims that have waited too long for capacity."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache

from tallyard.allocation.domains import Domains
from tallyard.allocation.fitter import Fitter
from tallyard.allocation.gangs import gang_tiers, joint_requests, other_orders
from tallyard.allocation.placer import Placer
from tallyard.allocation.plugins import Plugins
from tallyard.allocation.quota import Quota, Shortfall
from tallyard.allocation.request import Request
from tallyard.allocation.round import Round
from tallyard.allocation.waitlist import Line, Waitlist
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.roles import Role
from tallyard.ledger.room import Room
from tallyard.ledger.timers import Timers
from tallyard.model.notes import SetAside
from tallyard.placement.demand import Demand
from tallyard.placement.index import NodeIndex


class StarvationGuard:
    def __init__(
        self,
        round: Round,
        waitlist: Waitlist,
        quota: Quota,
        fitter: Fitter,
        placer: Placer,
        index: NodeIndex,
        domains: Domains,
        plugins: Plugins,
    ) -> None:
        self._round = round
        self._ledger = round.ledger
        self._waitlist = waitlist
        self._quota = quota
        self._fitter = fitter
        self._placer = placer
        self._index = index
        self._domains = domains
        self._plugins = plugins
        self.timers = Timers()
        """By role, no later than when its next claim starves."""
        self._hungry: dict[Role, None] = {}
        """Roles that may have a starving claim, and have no node set aside."""
        self._too_large: set[Line] = set()

    def watch(self, lines: Iterable[Line]) -> None:
        """For lines that are new or have a new head."""
        wait_ms, now = self._ledger.settings.starvation_ms, self._ledger.time
        for line in lines:
            self._too_large.discard(line)
            if not line.claims:
                continue
            due = self._since(line.head) + wait_ms
            if due <= now:
                self._hungry[line.role] = None
            else:
                self.timers.set_if_sooner((line.role.name,), due)

    def begin_round(self) -> None:
        ledger, changes = self._ledger, self._ledger.changes
        if changes.policy or changes.reshaped:
            self._too_large.clear()
        for (name,) in self.timers.pop_due(ledger.time):
            if name in ledger.roles:
                self.watch(self._waitlist.by_role.get(ledger.roles[name], ()))
        if not ledger.set_aside:
            return
        owners = {node.aside_for for node in changes.touched if node.aside_for}
        if changes.policy:
            owners.update(ledger.set_aside.values())
        for owner in sorted(owners, key=lambda claim: claim.arrival):
            if not self._still_needs_its_nodes(owner):
                self.end(owner)

    def end(self, owner: ClaimState) -> None:
        self._round.note(SetAside, claim=owner.name, nodes=())

    def set_nodes_aside(self) -> None:
        ledger = self._ledger
        if not self._hungry or 2 * ledger.nodes_set_aside >= len(ledger.nodes):
            return
        has_room = cache(lambda demand: self._has_room([demand]))
        starving = [
            line
            for role in list(self._hungry)
            if role.name not in ledger.set_aside
            for line in self._starving_lines(role, has_room)
        ]
        for line in sorted(starving, key=lambda line: line.head.arrival):
            if 2 * ledger.nodes_set_aside >= len(ledger.nodes):
                return
            if line.role.name not in ledger.set_aside and (nodes := self._choose(line)):
                self._round.note(SetAside, claim=line.head.name, nodes=nodes)

    def _starving_lines(self, role: Role, has_room: Callable[[Demand], bool]) -> list[Line]:
        since = self._ledger.time - self._ledger.settings.starvation_ms
        waiting = self._waitlist.by_role.get(role, ())
        lines = [line for line in waiting if self._since(line.head) <= since]
        if not lines:
            del self._hungry[role]
        # A quota gate of the line's own is for a limit; a shared one, for others' guarantees.
        return [
            line
            for line in lines
            if line not in self._too_large
            and not (
                (gate := line.gate)
                and gate.for_quota
                and (gate.key is line or has_room(line.demand))
            )
        ]

    def _since(self, head: ClaimState) -> int:
        """Until its last member came, a gang waited for members, not for capacity."""
        if head.spec.gang is None:
            return head.since
        return max(member.since for member in self._ledger.gang_of(head))

    def _choose(self, line: Line) -> tuple[str, ...]:
        requests = self._requests(line.head)
        if not requests or line.head.hold is not None:
            return ()
        if len(requests) == 1 and line.head.spec.gang is None:
            nearest = self._index.nearest(line.demand)
            met_any = False
            for node in nearest:
                met_any = True
                if node.aside_for is None and self._fill(requests, [node]):
                    return (node.name,)
            if not met_any:
                self._too_large.add(line)
            return ()
        return self._choose_for_gang(requests)

    def _choose_for_gang(self, requests: list[Request]) -> tuple[str, ...]:
        """Of the domains that could hold it, the one whose nodes are nearest to doing so."""
        demands = Counter(request.demand for request in requests)
        nearest = (node for demand in demands for node in self._index.nearest(demand))
        nodes = [node for node in dict.fromkeys(nearest) if node.aside_for is None]
        position = {node: number for number, node in enumerate(nodes)}
        members = [request.claim for request in requests]
        choices = []
        for part in self._domains.allowed(members, self._domains.slots(nodes)):
            if used := self._fill(
                requests, sorted(self._domains.nodes(part), key=position.__getitem__)
            ):
                choices.append(used)
        best = min(choices, key=lambda used: max(map(position.__getitem__, used)), default=[])
        return tuple(node.name for node in best)

    def _still_needs_its_nodes(self, owner: ClaimState) -> bool:
        starved = self._since(owner) + self._ledger.settings.starvation_ms <= self._ledger.time
        if not starved or owner not in self._waitlist.line_of:
            return False
        if owner.hold is not None:
            return True
        requests = self._requests(owner)
        return bool(requests and self._fill(requests, [self._ledger.nodes[n] for n in owner.aside]))

    def _requests(self, head: ClaimState) -> list[Request]:
        """Empty if it waits for something other than capacity."""
        members = [member for member in self._ledger.gang_of(head) if member.grant is None]
        tier = gang_tiers(self._ledger, head)[-1] if head.spec.gang else None
        requests = joint_requests(self._ledger, self._quota, self._fitter, members, tier)
        terms, demands = requests[0].terms, [request.demand for request in requests]
        if terms.short and all(map(self._could_pass, terms.short)) and not self._has_room(demands):
            # In a full pool, the firm claims that take its room take its headroom as well.
            requests = [
                self._fitter.request(r.claim, r.demand, tier, r.terms._replace(short=()))
                for r in requests
            ]
        # An empty node has nothing to scavenge, so draining one would not help such a claim.
        held_back = terms.over_limit or any(demand.scavenged for demand in demands)
        if held_back or any(not r.ways or self._placer.obstacle(r) for r in requests):
            return []
        return sorted(requests, key=lambda request: request.demand.physical.items, reverse=True)

    def _has_room(self, demands: list[Demand]) -> bool:
        counts = Counter(demands).items()
        return all(self._index.copies(demand).sum() >= count for demand, count in counts)

    def _could_pass(self, part: Shortfall) -> bool:
        """Whether the pool is large enough for both the claim and others' guarantees."""
        owed = self._quota.outside_firm(part.name) - self._quota.slack(part.name)
        return part.wanted - part.allowance + owed <= self._ledger.totals.get(part.name, 0)

    def _fill(self, requests: list[Request], nodes: list[Node]) -> list[Node]:
        """The nodes used if the requests all fit on these, were they empty."""
        if used := self._fill_in_order(requests, nodes):
            return used
        fills = (self._fill_in_order(order, nodes) for order in other_orders(requests))
        return next(filter(None, fills), [])

    def _fill_in_order(self, requests: list[Request], nodes: list[Node]) -> list[Node]:
        rooms: dict[Node, Room] = {}
        used: dict[Node, None] = {}
        start = dict.fromkeys((request.demand for request in requests), 0)
        for request in requests:
            for number in range(start[request.demand], len(nodes)):
                node = nodes[number]
                if node not in rooms:
                    rooms[node] = node.empty_room()
                if self._takes(request, node, rooms[node]):
                    start[request.demand], used[node] = number, None
                    break
            else:
                return []
        return list(used)

    def _takes(self, request: Request, node: Node, room: Room) -> bool:
        if not self._fitter.admits(request, node):
            return False
        if self._plugins.active and not self._plugins.filter(request.claim, node, empty=True):
            return False
        spot = self._fitter.fit(request, node, room, tuple(node.claims.values()))
        if spot is not None:
            room.take(spot)
        return spot is not None
