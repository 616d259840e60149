"""Of the valid sets of devices, the one whose pairs are best linked."""

from contextlib import suppress
from functools import lru_cache, reduce
from itertools import combinations
from operator import or_

from tallyard.allocation.fit.structured.matching import fill, match
from tallyard.allocation.fit.structured.puzzle import OutOfSteps, Steps, bits
from tallyard.ledger.room import Bank
from tallyard.model.quantities import UNIT
from tallyard.model.topology import Graph, Wiring
from tallyard.placement.devices import choose_devices
from tallyard.placement.links import LinkWeights

MAX_STEPS = 100_000
MAX_WAYS = 256

_Links = list[list[int]]


def best_linked(
    counts: list[int], ways: list[tuple[list[int], list[int]]], graph: Graph
) -> list[int]:
    """Each way is the requests' candidates and one valid matching. Of equals, the first wins."""
    wiring, links, _ = _prepare(graph)
    steps, found = Steps(MAX_STEPS), []
    for masks, given in ways[:MAX_WAYS]:
        # The best of all candidates, whoever may use them, is usually valid and needs no search.
        bank = Bank(len(links), reduce(or_, masks), wiring)
        ideal = sum(1 << n for n in choose_devices(bank, sum(counts) * UNIT, "prefer", "sum") or ())
        valid = None
        with suppress(OutOfSteps):
            valid = match(counts, [mask & ideal for mask in masks], steps)
        found.append(valid or _search(counts, masks, given, links, steps))
    return max(found, key=lambda given: _link_sum(sum(given), links))


def link_quality(devices: int, graph: Graph) -> int:
    """Orders sets of one size by their sum of pair weights, NUMA aside."""
    _, links, step = _prepare(graph)
    return _link_sum(devices, links) // step


@lru_cache(maxsize=256)
def _prepare(graph: Graph) -> tuple[Wiring, _Links, int]:
    weights = LinkWeights.of(graph)
    return Wiring(links=graph.weights, numa=graph.groups), weights.exact.tolist(), weights.step


def _link_sum(mask: int, links: _Links) -> int:
    return sum(links[one][other] for one, other in combinations(bits(mask), 2))


def _search(
    counts: list[int], masks: list[int], given: list[int], links: _Links, steps: Steps
) -> list[int]:
    """Branch and bound from the valid matching `given`; out of steps, the best so far."""
    best, best_sum = given, _link_sum(sum(given), links)
    total = sum(counts)

    def extend(chosen: int, so_far: int, rest: list[int], gains: list[int]) -> None:
        nonlocal best, best_sum
        missing = total - chosen.bit_count()
        within = [mask & chosen for mask in masks]
        if len(counts) > 1 and sum(fill(counts, within, steps)) != chosen:
            return
        if not missing:
            if so_far > best_sum:
                best, best_sum = fill(counts, within, steps), so_far
            return
        for at, device in enumerate(rest[: len(rest) - missing + 1]):
            steps.spend()
            hopes = sorted([2 * gains[d] + tops[d][missing - 1] for d in rest[at:]])
            if 2 * so_far + sum(hopes[-missing:]) <= 2 * best_sum:
                return
            after = [gain + weight for gain, weight in zip(gains, links[device], strict=True)]
            extend(chosen | 1 << device, so_far + gains[device], rest[at + 1 :], after)

    candidates = list(bits(reduce(or_, masks)))
    # tops[d][n]: the most that device d can add through n links to other candidates.
    tops = {}
    for device in candidates:
        weights = sorted((links[device][d] for d in candidates if d != device), reverse=True)
        tops[device] = [sum(weights[:n]) for n in range(total)]
    with suppress(OutOfSteps):
        extend(0, 0, candidates, [0] * len(links))
    return best
