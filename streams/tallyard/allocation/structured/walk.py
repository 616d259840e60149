"""Tries devices in kube-scheduler's order, for the few answers that depend on that order.

It gives up a whole attempt when it reaches a device on which a selector fails, but not if it has
found enough before. And a device picked for admin access is closed to later claims of the same
pod, but not to earlier ones. Unlike kube-scheduler, this tries each set in one order only.
"""

from functools import lru_cache
from typing import NamedTuple

from tallyard.allocation.structured.puzzle import Answer, Option, OutOfSteps, Puzzle, Steps, bits
from tallyard.model.structured import MAX_CLAIM_DEVICES

MAX_STEPS = 20_000
_DEEPEST = 256


class Stumble(NamedTuple):
    request: int
    option: int
    device: int


class _Stumbled(Exception):
    pass


class Outcome(NamedTuple):
    answer: Answer | None = None
    stumble: Stumble | None = None


@lru_cache(maxsize=4096)
def walk(puzzle: Puzzle, invalid_from: int | None) -> Outcome:
    """`invalid_from` is the number of the first device of an invalid pool."""
    walker = _Walker(puzzle, invalid_from)
    try:
        return Outcome(answer=tuple(walker.picks) if walker.meet(0, {}) else None)
    except OutOfSteps:
        return Outcome()
    except _Stumbled as stumbled:
        return Outcome(stumble=stumbled.args[0])


class _Walker:
    def __init__(self, puzzle: Puzzle, invalid_from: int | None) -> None:
        self.puzzle = puzzle
        self.invalid = 0 if invalid_from is None else 1 << invalid_from
        self.steps = Steps(MAX_STEPS)
        self.picks: list[tuple[int, int]] = []

    def meet(self, number: int, values: dict[int, int]) -> bool:
        """Meets this request and all after it. `values` has the group of each constraint."""
        if number == len(self.puzzle.requests):
            return True
        request = self.puzzle.requests[number]
        closed = of_claim = depth = 0
        for earlier, (_, devices) in zip(self.puzzle.requests, self.picks, strict=False):
            of_claim |= devices if earlier.claim == request.claim else 0
            closed |= devices
            depth += devices.bit_count()
        if depth > _DEEPEST:
            raise OutOfSteps
        for index, option in enumerate(request.options):
            if 0 < option.needed <= MAX_CLAIM_DEVICES - of_claim.bit_count():
                open_ = ~(of_claim if request.admin else closed)
                if self._pick(number, index, 0, open_, values):
                    return True
        return False

    def _pick(self, number: int, index: int, got: int, open_: int, values: dict[int, int]) -> bool:
        option = self.puzzle.requests[number].options[index]
        if got.bit_count() == option.needed:
            self.picks.append((index, got))
            if self.meet(number + 1, values):
                return True
            self.picks.pop()
            return False
        later = -1 << got.bit_length()
        faulty = option.faulty & open_ | self.invalid
        for device in bits(later & (option.selected if option.all else option.usable | faulty)):
            self.steps.spend()
            if faulty >> device & 1:
                raise _Stumbled(Stumble(number, index, device))
            if (option.usable & open_) >> device & 1:
                narrowed = self._narrow(option, device, values)
                if narrowed is None and option.all:
                    raise _Stumbled(Stumble(number, index, device))
                more = got | 1 << device
                if narrowed is not None and self._pick(number, index, more, open_, narrowed):
                    return True
            if option.all:
                break
        return False

    def _narrow(self, option: Option, device: int, values: dict[int, int]) -> dict[int, int] | None:
        for constraint in option.constraints:
            groups = [values[constraint]] if constraint in values else None
            group = next(
                (g for g in groups or self.puzzle.groups[constraint] if g >> device & 1), 0
            )
            if not group:
                return None
            values = values | {constraint: group}
        return values
