"""Which of a node's devices a claim gets."""

from collections.abc import Sequence
from functools import lru_cache
from threading import RLock
from typing import NamedTuple, cast

from tallyard.ledger.room import Bank
from tallyard.model.quantities import UNIT
from tallyard.model.settings import DeviceScore
from tallyard.model.topology import Graph
from tallyard.model.values import Links
from tallyard.placement.links import TABLE_DEVICES, LinkWeights
from tallyard.placement.set_search import SetSearch, members
from tallyard.placement.set_table import SetTable

_TABLE_ROWS_KEPT = 32 << TABLE_DEVICES
_CHOICES_KEPT = 1 << 17


class _Choice(NamedTuple):
    devices: tuple[int, ...]
    is_best: bool


class _Chooser:
    """Remembers its answers, so that a free set seen before costs one look-up."""

    def __init__(self, graph: Graph, score: DeviceScore) -> None:
        self.weights = LinkWeights.of(graph)
        count = len(graph.weights)
        self.sets = (SetTable if count <= TABLE_DEVICES else SetSearch)(self.weights, score)
        self.rows = 512 + (1 << min(count, TABLE_DEVICES))
        self.by_request: dict[int, _Choice] = {}
        self.by_set: dict[int, _Choice] = {}

    def choose(self, free: int, size: int) -> _Choice:
        chosen = self.sets.best(free, size)
        if chosen not in self.by_set:
            ring = self.weights.ring(members(chosen))
            self.by_set[chosen] = _Choice(ring, self.sets.is_best(chosen))
        return self.by_set[chosen]


class _Choosers:
    """The process's tables. They are only a cache: when they take too much, the oldest go."""

    def __init__(self) -> None:
        self.kept: dict[tuple[Graph, DeviceScore], _Chooser] = {}
        self._rows = self._choices = 0
        self._lock = RLock()
        """Each partition's rounds have a thread, and a table is filled as it is asked."""

    def get(self, graph: Graph, score: DeviceScore) -> _Chooser:
        with self._lock:
            chooser = self.kept.get((graph, score))
            if chooser is None:
                chooser = self.kept[graph, score] = _Chooser(graph, score)
                self._rows += chooser.rows
                while self._rows > _TABLE_ROWS_KEPT:
                    self._rows -= self.kept.pop(next(iter(self.kept))).rows
            return chooser

    def choose(self, graph: Graph, score: DeviceScore, free: int, size: int) -> _Choice:
        with self._lock:
            self._choices += 1
            if self._choices % _CHOICES_KEPT == 0:
                for other in self.kept.values():
                    other.by_request.clear()
                    other.by_set.clear()
            chooser = self.get(graph, score)
            choice = chooser.by_request[free << 9 | size] = chooser.choose(free, size)
            return choice


_choosers = _Choosers()
_kept = _choosers.kept


def choose_devices(
    bank: Bank, amount: int, links: Links, score: DeviceScore
) -> tuple[int, ...] | None:
    """The best free devices for `amount` thousandths, in ring order; None if there are none."""
    if amount < UNIT:
        shared = _tightest_shared(bank, amount) if bank.busy else None
        if shared is not None:
            return (shared,)
        size = 1
    elif amount % UNIT:
        return None
    else:
        size = amount // UNIT
    free = bank.healthy & ~bank.busy
    if free.bit_count() < size:
        return None
    if bank.wiring is None or not (graph := bank.wiring.layout.graph).weights:
        return _lowest(free, size)
    chooser = _kept.get((graph, score))
    known = chooser.by_request.get(free << 9 | size) if chooser else None
    devices, is_best = known or _choosers.choose(graph, score, free, size)
    return devices if is_best or links != "best" else None


def _tightest_shared(bank: Bank, amount: int) -> int | None:
    chosen, fullest, most = None, 0, UNIT - amount
    for device, load in enumerate(bank.load):
        if fullest < load <= most and bank.healthy >> device & 1:
            chosen, fullest = device, load
    return chosen


@lru_cache(maxsize=4096)
def _lowest(free: int, size: int) -> tuple[int, ...]:
    return tuple(members(free)[:size])


def is_best_set(bank: Bank, devices: tuple[int, ...], score: DeviceScore) -> bool:
    """Whether they are as well linked as any set of the node when it is empty and healthy."""
    if bank.wiring is None or (graph := bank.wiring.layout.graph).uniform:
        return True
    mask = sum(1 << device for device in devices if device < bank.count)
    return not mask or _choosers.get(graph, score).sets.is_best(mask)


def best_sizes_table(graph: Graph, score: DeviceScore) -> Sequence[int]:
    """For up to 16 devices, by free set: bit k says that it holds a best set of k."""
    return cast(SetTable, _choosers.get(graph, score).sets).best_sizes


def device_details(bank: Bank, devices: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Their NUMA nodes and their stable names; each is empty if unknown."""
    wiring = bank.wiring
    if wiring is None:
        return (), ()
    numa, names = wiring.layout.numa, wiring.names
    try:
        return (
            tuple([numa[device] for device in devices]) if numa else (),
            tuple([names[device] for device in devices]) if names else (),
        )
    except IndexError:  # adoption may name a device that the node does not have
        return (), ()


def nearest_nics(bank: Bank, devices: tuple[int, ...]) -> tuple[str, ...]:
    """The NIC nearest each device, in their order, without repeats."""
    nics = bank.wiring.layout.nics if bank.wiring else ()
    return tuple(dict.fromkeys(nics[device] for device in devices if device < len(nics)))
