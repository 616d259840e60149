"""Of the valid sets of devices, the one whose pairs are best linked."""

from contextlib import suppress
from functools import reduce
from itertools import combinations
from operator import or_

from tallyard.allocation.structured.matching import fill
from tallyard.allocation.structured.puzzle import Links, OutOfSteps, Steps, bits


def link_sum(mask: int, links: Links) -> int:
    return sum(links[one][other] for one, other in combinations(bits(mask), 2))


def best_linked(
    counts: list[int], masks: list[int], given: list[int], links: Links, steps: Steps
) -> list[int]:
    """Branch and bound from the valid matching `given`; out of steps, the best so far."""
    best, best_sum = given, link_sum(sum(given), links)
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
