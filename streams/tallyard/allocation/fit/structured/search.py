"""Finds devices for a puzzle. Only options and attribute values are searched, never devices."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import or_

from tallyard.allocation.fit.structured.links import best_linked, link_quality
from tallyard.allocation.fit.structured.matching import match
from tallyard.allocation.fit.structured.puzzle import Answer, OutOfSteps, Puzzle, Steps
from tallyard.model.structured import MAX_CLAIM_DEVICES
from tallyard.model.topology import Graph

MAX_STEPS = 100_000

_Choice = dict[int, int]
"""The option of each request that has been decided."""


def has_enough(puzzle: Puzzle) -> bool:
    """Counting alone. False is final; true is not."""
    needed = reachable = 0
    for request in puzzle.requests:
        possible = [o for o in request.options if 0 < o.needed <= o.usable.bit_count()]
        if not possible:
            return False
        if not request.admin:
            needed += min(option.needed for option in possible)
            for option in possible:
                reachable |= option.usable
    return needed <= reachable.bit_count() or bool(reachable & puzzle.limits.shared)


@lru_cache(maxsize=4096)
def search(puzzle: Puzzle, graph: Graph | None) -> Answer | None:
    """The earliest options that can be met and, with links, their best-linked devices."""
    steps = Steps(MAX_STEPS)
    settled = {n: 0 for n, request in enumerate(puzzle.requests) if len(request.options) == 1}
    try:
        choice = _choose_options(puzzle, settled, steps)
    except OutOfSteps:
        return None
    if choice is None:
        return None
    steps = Steps(MAX_STEPS)
    ways = _ways(puzzle, choice, steps)
    masks, best = next(ways)
    if graph is not None and best:
        counts = [puzzle.requests[n].options[choice[n]].needed for n in sorted(choice)]
        candidates = [(masks, best)]
        with suppress(OutOfSteps):
            candidates.extend(ways)
        best = best_linked(counts, candidates, graph)
    return tuple((choice[n], devices) for n, devices in enumerate(best))


def is_best(puzzle: Puzzle, answer: Answer, graph: Graph | None) -> bool:
    """Whether the same options would be linked no better if no device were taken."""
    if graph is None or graph.uniform:
        return True
    requests = tuple(
        request._replace(options=(option._replace(usable=option.selected),))
        for request, (number, _) in zip(puzzle.requests, answer, strict=True)
        for option in [request.options[number]]
    )
    ideal = search(puzzle._replace(requests=requests), graph) or answer
    ours, best = (reduce(or_, (devices for _, devices in each), 0) for each in (answer, ideal))
    return link_quality(ours, graph) >= link_quality(best, graph)


def _choose_options(puzzle: Puzzle, choice: _Choice, steps: Steps) -> _Choice | None:
    if next(_ways(puzzle, choice, steps), None) is None:
        return None
    request = next((n for n in range(len(puzzle.requests)) if n not in choice), None)
    if request is None:
        return choice
    for option in range(len(puzzle.requests[request].options)):
        if found := _choose_options(puzzle, choice | {request: option}, steps):
            return found
    return None


def _ways(puzzle: Puzzle, choice: _Choice, steps: Steps) -> Iterator[tuple[list[int], list[int]]]:
    """For each workable set of attribute values: each request's candidates, and a matching."""
    steps.spend()
    options = [puzzle.requests[n].options[choice[n]] for n in sorted(choice)]
    counts = [option.needed for option in options]
    of_claim: Counter[int] = Counter()
    for request, count in zip(sorted(choice), counts, strict=True):
        of_claim[puzzle.requests[request].claim] += count
    if 0 in counts or max(of_claim.values(), default=0) > MAX_CLAIM_DEVICES:
        return
    constraints = sorted({constraint for option in options for constraint in option.constraints})

    def narrow(masks: list[int], left: list[int]) -> Iterator[tuple[list[int], list[int]]]:
        if (given := match(counts, masks, steps)) is None:
            return
        if not left:
            yield masks, given
            return
        bound = [left[0] in option.constraints for option in options]
        for group in puzzle.groups[left[0]]:
            within = [m & group if tied else m for m, tied in zip(masks, bound, strict=True)]
            yield from narrow(within, left[1:])

    yield from narrow([option.usable for option in options], constraints)
