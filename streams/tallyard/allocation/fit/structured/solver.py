"""From device claims and a node to a puzzle, and from its answer to allocations."""

from collections.abc import Callable, Hashable, Iterable

from msgspec.structs import replace

from tallyard.allocation.fit.structured.availability import Availability
from tallyard.allocation.fit.structured.node_devices import NodeDevices, Selectors, SliceDevices
from tallyard.allocation.fit.structured.puzzle import Answer, Limits, Option, Puzzle, Request, bits
from tallyard.allocation.fit.structured.search import has_enough, is_best, search
from tallyard.allocation.fit.structured.walk import Stumble, is_within_limits, walk
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.node import Node
from tallyard.model.constraints import Constraints, NodeSelector, Requirement, selects
from tallyard.model.device_claims import Claims, place, problem
from tallyard.model.events import NodeUp
from tallyard.model.structured import (
    MAX_CLAIM_DEVICES,
    MAX_USERS,
    AllocatedDevice,
    Allocation,
    Device,
    DeviceClaim,
    DeviceOption,
    DeviceSlice,
)
from tallyard.model.topology import Graph
from tallyard.model.values import Links, excerpt

_NODES_KEPT = 65_536


class Unsolvable(Exception):
    """kube-scheduler would give up the whole attempt here. The message says why."""


class DeviceSolver:
    """Holds caches only: each answer is a function of the inventory, the claims and the node."""

    problem = staticmethod(problem)

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._catalog = -1
        self._by_slice: dict[str, SliceDevices] = {}
        self._by_node: dict[str, NodeDevices] = {}
        self._faulty: dict[Selectors, bool] = {}

    def shape(self, claims: Claims) -> Hashable:
        """Equal for claims that get equal answers now. It changes when one becomes allocated."""
        known = [(claim, _existing(claim, self.inventory)) for claim in claims]
        return tuple(
            (found, _is_open(found, self.inventory))
            if found
            else (claim.requests, claim.constraints)
            for claim, found in known
        )

    def adopted(self, claims: Claims) -> tuple[Allocation, ...]:
        found = (claim.allocation or self.inventory.allocation_of(claim.name) for claim in claims)
        return tuple(self._with_shares(each) for each in found if each is not None)

    def _with_shares(self, allocation: Allocation) -> Allocation:
        """A share counts as what it consumes, whatever its producer said."""
        if all(each.share is None for each in allocation.devices):
            return allocation
        devices = tuple(
            replace(each, share=listed.share_of(each.consumed))
            if each.share is not None and (listed := self.inventory.device(each.id))
            else each
            for each in allocation.devices
        )
        return replace(allocation, devices=devices)

    def obstacle(self, claims: Claims, nodes: Callable[[], Iterable[Node]]) -> str | None:
        """Why no node may be tried: what would make `solve` raise on any of `nodes`."""
        fresh = tuple(claim for claim in claims if not _existing(claim, self.inventory))
        try:
            if self._suspect(fresh):
                for node in sorted(nodes(), key=lambda node: node.name):
                    reachable = self.devices_of(node.spec)
                    _in_order(
                        fresh, reachable, self._puzzle(fresh, reachable, self.inventory), self
                    )
        except Unsolvable as error:
            return str(error)
        return None

    def solve(
        self,
        claims: Claims,
        node: Node,
        inventory: Inventory | None = None,
        links: Links | None = "prefer",
    ) -> tuple[Allocation, ...] | None:
        """An allocation for each claim, or None if this node cannot serve them all.

        With `links="best"`, also None if it could give better-linked devices were it empty. With
        None, links are not looked at.
        """
        usage = inventory or self.inventory
        known = {claim.name: _existing(claim, usage) for claim in claims}
        if unrecorded := [a for a in known.values() if a and not usage.allocation_of(a.name)]:
            usage = usage.without([])
            for allocation in unrecorded:
                usage.use(allocation)
        if not all(_may_join(found, node.spec, usage) for found in known.values() if found):
            return None
        if fresh := tuple(claim for claim in claims if known[claim.name] is None):
            reachable = self.devices_of(node.spec)
            puzzle = self._puzzle(fresh, reachable, usage)
            walked = _in_order(fresh, reachable, puzzle, self)
            if not has_enough(puzzle):
                return None
            answer = (
                walked
                if reachable.invalid is not None
                else _answer(puzzle, reachable.graph if links else None)
            )
            if answer is None or (links == "best" and not is_best(puzzle, answer, reachable.graph)):
                return None
            known |= {each.name: each for each in _allocations(fresh, reachable, answer)}
        return tuple(allocation for allocation in known.values() if allocation is not None)

    def withheld(self, claims: Claims, node: Node) -> str | None:
        """In words, why a device that one of the requests selects is not for it."""
        reachable = self.devices_of(node.spec)
        for option in (o for claim in claims for r in claim.requests for _, o in r.options()):
            if closed := ~reachable.allowed(option.tolerations) & (1 << len(reachable.ids)) - 1:
                for number in bits(closed & reachable.select(self.selectors(option)).selected):
                    return _why_withheld(reachable.devices[number][1], option)
        return None

    def selectors(self, option: DeviceOption) -> Selectors:
        device_class = self.inventory.classes.get(option.device_class)
        if device_class is None and not self.inventory.slice_classes.get(option.device_class):
            raise Unsolvable(f"device class {excerpt(option.device_class)} does not exist")
        of_class = device_class.selectors if device_class else ()
        return Selectors(option.device_class, device_class is not None, of_class + option.selectors)

    def _suspect(self, claims: Claims) -> bool:
        """False if no node at all could raise. Raises if a class is missing."""
        self._refresh()
        options = [o for claim in claims for r in claim.requests for _, o in r.options()]
        lists = [self.selectors(option) for option in options]
        if any(option.all for option in options) or (options and self.inventory.doubled):
            return True
        if len(self._faulty) > _NODES_KEPT:
            self._faulty.clear()
        for selectors in lists:
            if selectors not in self._faulty:
                slices = map(self.devices_in, self.inventory.slices.values())
                self._faulty[selectors] = any(listed.select(selectors).faults for listed in slices)
        return any(self._faulty[selectors] for selectors in lists)

    def _refresh(self) -> None:
        if self._catalog != self.inventory.catalog:
            self._catalog = self.inventory.catalog
            self._faulty.clear()
            if len(self._by_slice) > 2 * len(self.inventory.slices):
                self._by_slice.clear()

    def devices_in(self, piece: DeviceSlice) -> SliceDevices:
        listed = self._by_slice.get(piece.name)
        if listed is None or listed.slice is not piece:
            listed = self._by_slice[piece.name] = SliceDevices(piece)
        return listed

    def devices_of(self, spec: NodeUp) -> NodeDevices:
        reaching = self.inventory.slices_reaching(spec.node, spec.labels)
        reachable = self._by_node.get(spec.node)
        if reachable is None or reachable.spec is not spec or reachable.reaching != reaching:
            if len(self._by_node) >= _NODES_KEPT:
                self._by_node.clear()
            slices = {piece.name: self.devices_in(piece) for piece in reaching}
            reachable = self._by_node[spec.node] = NodeDevices(spec, reaching, slices)
        return reachable

    def _puzzle(self, claims: Claims, reachable: NodeDevices, usage: Inventory) -> Puzzle:
        left = Availability(reachable, usage)
        any_usable = 0
        distinct: list[int] = []
        requests: list[Request] = []
        groups: list[tuple[int, ...]] = []
        for number, claim in enumerate(claims):
            least = 0
            for request in claim.requests:
                options = []
                for name, option in request.options():
                    constraints = tuple(
                        len(groups) + n
                        for n, each in enumerate(claim.constraints)
                        if not each.requests or {name, request.name} & {*each.requests}
                    )
                    selected, faults = reachable.select(self.selectors(option))
                    if option.all and (doubt := _doubt_about_all(reachable, faults)):
                        raise Unsolvable(f"{place(claim, name)} asks for all devices, but {doubt}")
                    selected, consumes = left.with_capacity(option, selected, request.admin_access)
                    open_ = -1 if request.admin_access else left.free
                    count = selected.bit_count() if option.all else option.count
                    faulty = sum(1 << n for n in faults) & open_
                    usable = selected & open_ & reachable.allowed(option.tolerations)
                    usable &= -1 if request.admin_access else left.countable
                    any_usable |= usable
                    options.append(
                        Option(count, usable, constraints, option.all, selected, faulty, consumes)
                    )
                requests.append(Request(number, request.admin_access, tuple(options)))
                least += min(option.needed for option in options)
            if least > MAX_CLAIM_DEVICES:
                raise Unsolvable(
                    f"device claim {excerpt(claim.name)} comes to {least} devices on node "
                    f"{excerpt(reachable.spec.node)}, past the limit of {MAX_CLAIM_DEVICES}"
                )
            distinct += [len(groups) + n for n, c in enumerate(claim.constraints) if c.distinct]
            groups += [reachable.groups(each.match_attribute) for each in claim.constraints]
        return Puzzle(tuple(requests), tuple(groups), frozenset(distinct), left.limits(any_usable))


def _answer(puzzle: Puzzle, graph: Graph | None) -> Answer | None:
    """By matching where that can say, since it is exact at any size and finds the best links."""
    if puzzle.limits.shared or puzzle.distinct:
        return walk(puzzle, None).answer
    answer = search(puzzle._replace(limits=Limits()), graph)
    if answer is not None:
        is_valid = not puzzle.limits.draws or is_within_limits(puzzle, answer)
        return answer if is_valid else walk(puzzle, None).answer
    # Admin access may share devices between claims.
    shares = any(r.admin for r in puzzle.requests) and len({r.claim for r in puzzle.requests}) > 1
    return walk(puzzle, None).answer if shares else None


def _why_withheld(device: Device, option: DeviceOption) -> str:
    if device.blocked is not None:
        return f"a device is not given out, as {device.blocked}"
    tolerates = Constraints(tolerations=option.tolerations).tolerates
    taint = next(each for each in device.taints if not tolerates((each,)))
    return f"a device has the taint {taint.key}, which it does not tolerate"


def _existing(claim: DeviceClaim, usage: Inventory) -> Allocation | None:
    return usage.allocation_of(claim.name) or claim.allocation


def _is_open(allocation: Allocation, usage: Inventory) -> bool:
    """Devices held for a claim that revokes others are not its own until those have gone."""
    return not usage.overused(allocation) and usage.users_of(allocation.name) < MAX_USERS


def _may_join(allocation: Allocation, spec: NodeUp, usage: Inventory) -> bool:
    terms = allocation.node_selector
    return (terms is None or selects(terms, spec.node, spec.labels)) and _is_open(allocation, usage)


def _in_order(
    claims: Claims, reachable: NodeDevices, puzzle: Puzzle, solver: DeviceSolver
) -> Answer | None:
    """Raises if kube-scheduler would meet an error here. Without a risk of one, does nothing."""
    options = (option for request in puzzle.requests for option in request.options)
    if reachable.invalid is None and not any(
        o.faulty or (o.all and o.constraints) for o in options
    ):
        return None
    answer, stumble = walk(puzzle, reachable.invalid_from)
    if stumble is not None:
        raise Unsolvable(_describe(stumble, claims, reachable, solver))
    return answer


def _describe(
    stumble: Stumble, claims: Claims, reachable: NodeDevices, solver: DeviceSolver
) -> str:
    if stumble.device == reachable.invalid_from:
        return _doubled(reachable)
    claim, request = [(c, request) for c in claims for request in c.requests][stumble.request]
    name, option = request.options()[stumble.option]
    if option.all:
        device = "/".join(reachable.ids[stumble.device])
        return f"{place(claim, name)} asks for all devices, but {device} breaks a constraint"
    fault = reachable.select(solver.selectors(option)).faults[stumble.device]
    return f"{place(claim, name)}: {_failure(reachable, stumble.device, fault)}"


def _doubt_about_all(reachable: NodeDevices, faults: dict[int, str]) -> str | None:
    if reachable.incomplete is not None:
        return f"device pool {reachable.incomplete} is incomplete"
    if reachable.invalid is not None:
        return _doubled(reachable)
    return next((_failure(reachable, number, fault) for number, fault in faults.items()), None)


def _doubled(reachable: NodeDevices) -> str:
    return f"device pool {reachable.invalid} lists a device twice"


def _failure(reachable: NodeDevices, device: int, fault: str) -> str:
    return f"a selector fails on device {'/'.join(reachable.ids[device])}: {fault}"


def _allocations(claims: Claims, reachable: NodeDevices, answer: Answer) -> Iterable[Allocation]:
    picks = iter(answer)
    for claim in claims:
        devices, sources = [], []
        for request, (index, mask) in zip(claim.requests, picks, strict=False):
            name, option = request.options()[index]
            for number in bits(mask):
                piece, device = reachable.devices[number]
                sources.append((piece, device))
                consumed = (device.shared and device.consumption(option.capacity)) or ()
                devices.append(
                    AllocatedDevice(
                        request=name,
                        driver=piece.driver,
                        device_pool=piece.device_pool,
                        device=device.name,
                        admin_access=request.admin_access,
                        share=device.share_of(consumed) if device.shared else None,
                        consumed=consumed,
                    )
                )
        reach = _reach(sources, reachable.spec.node)
        yield Allocation(name=claim.name, devices=tuple(devices), node_selector=reach)


def _reach(sources: list[tuple[DeviceSlice, Device]], node: str) -> NodeSelector | None:
    if any(piece.node or device.node or device.binds_to_node for piece, device in sources):
        return ((Requirement(key="metadata.name", operator="In", values=(node,), field=True),),)
    selectors = (device.node_selector or piece.node_selector or () for piece, device in sources)
    merged = tuple(dict.fromkeys(part for terms in selectors for term in terms for part in term))
    return (merged,) if merged else None
