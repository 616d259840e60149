"""From device claims and a node to a puzzle, and from its answer to allocations."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from tallyard.allocation.structured.puzzle import Answer, Option, Puzzle, Request, bits
from tallyard.allocation.structured.search import has_enough, is_best, search
from tallyard.allocation.structured.shelf import Selectors, Shelf, Tray
from tallyard.allocation.structured.walk import Stumble, walk
from tallyard.ledger.inventory import Inventory
from tallyard.ledger.node import Node
from tallyard.model.constraints import NodeSelector, Requirement, selects
from tallyard.model.device_claims import Claims, place, problem
from tallyard.model.events import NodeUp
from tallyard.model.structured import (
    MAX_CLAIM_DEVICES,
    MAX_USERS,
    AllocatedDevice,
    Allocation,
    DeviceClaim,
    DeviceId,
    DeviceOption,
    DeviceSlice,
)
from tallyard.model.values import Links, excerpt

_SHELVES_KEPT = 65_536


class Unsolvable(Exception):
    """kube-scheduler would give up the whole attempt here. The message says why."""


class DeviceSolver:
    """Holds caches only: each answer is a function of the inventory, the claims and the node."""

    problem = staticmethod(problem)

    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self._catalog = -1
        self._trays: dict[str, Tray] = {}
        self._shelves: dict[str, Shelf] = {}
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
        return tuple(allocation for allocation in found if allocation is not None)

    def obstacle(self, claims: Claims, nodes: Callable[[], Iterable[Node]]) -> str | None:
        """Why no node may be tried: what would make `solve` raise on any of `nodes`."""
        fresh = tuple(claim for claim in claims if not _existing(claim, self.inventory))
        try:
            if self._suspect(fresh):
                for node in sorted(nodes(), key=lambda node: node.name):
                    shelf = self._shelf(node.spec)
                    _in_order(fresh, shelf, self._puzzle(fresh, shelf, self.inventory), self)
        except Unsolvable as error:
            return str(error)
        return None

    def solve(
        self,
        claims: Claims,
        node: Node,
        inventory: Inventory | None = None,
        links: Links = "prefer",
    ) -> tuple[Allocation, ...] | None:
        """An allocation for each claim, or None if this node cannot serve them all.

        With `links="best"`, also None if it could give better-linked devices were it empty.
        """
        usage = inventory or self.inventory
        known = {claim.name: _existing(claim, usage) for claim in claims}
        if not all(_may_join(found, node.spec, usage) for found in known.values() if found):
            return None
        held = [device for found in known.values() if found for device in found.exclusive()]
        if len(set(held)) < len(held):
            return None
        if fresh := tuple(claim for claim in claims if known[claim.name] is None):
            shelf = self._shelf(node.spec)
            puzzle = self._puzzle(fresh, shelf, usage, held)
            walked = _in_order(fresh, shelf, puzzle, self)
            if not has_enough(puzzle):
                return None
            # Admin access may share devices between claims, which matching cannot express.
            shares = len(fresh) > 1 and any(request.admin for request in puzzle.requests)
            if shelf.invalid is not None:
                answer = walked
            else:
                answer = search(puzzle, shelf.graph)
                if answer is None and shares:
                    answer = walk(puzzle, None).answer
            if answer is None or (links == "best" and not is_best(puzzle, answer, shelf.graph)):
                return None
            known |= {each.name: each for each in _allocations(fresh, shelf, answer)}
        return tuple(allocation for allocation in known.values() if allocation is not None)

    def selectors(self, option: DeviceOption) -> Selectors:
        device_class = self.inventory.classes.get(option.device_class)
        if device_class is None:
            raise Unsolvable(f"device class {excerpt(option.device_class)} does not exist")
        return device_class.selectors + option.selectors

    def _suspect(self, claims: Claims) -> bool:
        """False if no node at all could raise. Raises if a class is missing."""
        self._refresh()
        options = [o for claim in claims for r in claim.requests for _, o in r.options()]
        lists = [self.selectors(option) for option in options]
        if any(option.all for option in options) or (options and self.inventory.doubled):
            return True
        if len(self._faulty) > _SHELVES_KEPT:
            self._faulty.clear()
        for selectors in lists:
            if selectors not in self._faulty:
                trays = map(self._tray, self.inventory.slices.values())
                self._faulty[selectors] = any(tray.select(selectors).faults for tray in trays)
        return any(self._faulty[selectors] for selectors in lists)

    def _refresh(self) -> None:
        if self._catalog != self.inventory.catalog:
            self._catalog = self.inventory.catalog
            self._faulty.clear()
            if len(self._trays) > 2 * len(self.inventory.slices):
                self._trays.clear()

    def _tray(self, piece: DeviceSlice) -> Tray:
        tray = self._trays.get(piece.name)
        if tray is None or tray.slice is not piece:
            tray = self._trays[piece.name] = Tray(piece)
        return tray

    def _shelf(self, spec: NodeUp) -> Shelf:
        reaching = self.inventory.slices_reaching(spec.node, spec.labels)
        shelf = self._shelves.get(spec.node)
        if shelf is None or shelf.spec is not spec or shelf.reaching != reaching:
            if len(self._shelves) >= _SHELVES_KEPT:
                self._shelves.clear()
            trays = {piece.name: self._tray(piece) for piece in reaching}
            shelf = self._shelves[spec.node] = Shelf(spec, reaching, trays)
        return shelf

    def _puzzle(
        self, claims: Claims, shelf: Shelf, usage: Inventory, held: Sequence[DeviceId] = ()
    ) -> Puzzle:
        """`held` are the devices of the other device claims, which may not be taken yet."""
        holders = usage.holders
        free = sum(
            [
                1 << n
                for n, device in enumerate(shelf.ids)
                if not holders.get(device) and device not in held
            ]
        )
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
                    selected, faults = shelf.select(self.selectors(option))
                    if option.all and (doubt := _doubt_about_all(shelf, faults)):
                        raise Unsolvable(f"{place(claim, name)} asks for all devices, but {doubt}")
                    open_ = -1 if request.admin_access else free
                    count = selected.bit_count() if option.all else option.count
                    faulty = sum(1 << n for n in faults) & open_
                    options.append(
                        Option(count, selected & open_, constraints, option.all, selected, faulty)
                    )
                requests.append(Request(number, request.admin_access, tuple(options)))
                least += min(option.needed for option in options)
            if least > MAX_CLAIM_DEVICES:
                raise Unsolvable(
                    f"device claim {excerpt(claim.name)} comes to {least} devices on node "
                    f"{excerpt(shelf.spec.node)}, past the limit of {MAX_CLAIM_DEVICES}"
                )
            groups += [shelf.groups(each.match_attribute) for each in claim.constraints]
        return Puzzle(tuple(requests), tuple(groups))


def _existing(claim: DeviceClaim, usage: Inventory) -> Allocation | None:
    return usage.allocation_of(claim.name) or claim.allocation


def _is_open(allocation: Allocation, usage: Inventory) -> bool:
    """Devices held for a claim that revokes others are not its own until those have gone."""
    name = allocation.name
    contested = any(usage.is_held_by_other(device, name) for device in allocation.exclusive())
    return not contested and usage.users_of(name) < MAX_USERS


def _may_join(allocation: Allocation, spec: NodeUp, usage: Inventory) -> bool:
    terms = allocation.node_selector
    return (terms is None or selects(terms, spec.node, spec.labels)) and _is_open(allocation, usage)


def _in_order(claims: Claims, shelf: Shelf, puzzle: Puzzle, solver: DeviceSolver) -> Answer | None:
    """Raises if kube-scheduler would meet an error here. Without a risk of one, does nothing."""
    options = (option for request in puzzle.requests for option in request.options)
    if shelf.invalid is None and not any(o.faulty or (o.all and o.constraints) for o in options):
        return None
    answer, stumble = walk(puzzle, shelf.invalid_from)
    if stumble is not None:
        raise Unsolvable(_describe(stumble, claims, shelf, solver))
    return answer


def _describe(stumble: Stumble, claims: Claims, shelf: Shelf, solver: DeviceSolver) -> str:
    if stumble.device == shelf.invalid_from:
        return _doubled(shelf)
    claim, request = [(c, request) for c in claims for request in c.requests][stumble.request]
    name, option = request.options()[stumble.option]
    if option.all:
        device = "/".join(shelf.ids[stumble.device])
        return f"{place(claim, name)} asks for all devices, but {device} breaks a constraint"
    fault = shelf.select(solver.selectors(option)).faults[stumble.device]
    return f"{place(claim, name)}: {_failure(shelf, stumble.device, fault)}"


def _doubt_about_all(shelf: Shelf, faults: dict[int, str]) -> str | None:
    if shelf.incomplete is not None:
        return f"device pool {shelf.incomplete} is incomplete"
    if shelf.invalid is not None:
        return _doubled(shelf)
    return next((_failure(shelf, number, fault) for number, fault in faults.items()), None)


def _doubled(shelf: Shelf) -> str:
    return f"device pool {shelf.invalid} lists a device twice"


def _failure(shelf: Shelf, device: int, fault: str) -> str:
    return f"a selector fails on device {'/'.join(shelf.ids[device])}: {fault}"


def _allocations(claims: Claims, shelf: Shelf, answer: Answer) -> Iterable[Allocation]:
    picks = iter(answer)
    for claim in claims:
        devices, sources = [], []
        for request, (option, mask) in zip(claim.requests, picks, strict=False):
            for number in bits(mask):
                piece, device = shelf.devices[number]
                sources.append(piece)
                devices.append(
                    AllocatedDevice(
                        request=request.options()[option][0],
                        driver=piece.driver,
                        device_pool=piece.device_pool,
                        device=device.name,
                        admin_access=request.admin_access,
                    )
                )
        yield Allocation(name=claim.name, devices=tuple(devices), node_selector=_reach(sources))


def _reach(sources: list[DeviceSlice]) -> NodeSelector | None:
    for piece in sources:
        if piece.node is not None:
            name = Requirement(key="metadata.name", operator="In", values=(piece.node,), field=True)
            return ((name,),)
    parts = (part for piece in sources for term in piece.node_selector or () for part in term)
    merged = tuple(dict.fromkeys(parts))
    return (merged,) if merged else None
