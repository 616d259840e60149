"""Tries devices one by one, for the answers that matching cannot give.

Some depend on kube-scheduler's order. It gives up a whole attempt when it reaches a device on which
a selector fails, but not if it has found enough before. And a device picked for admin access is
closed to later claims of the same pod, but not to earlier ones. Others depend on sums: counters,
shared capacity, and values that must differ. Unlike kube-scheduler, this tries each set in one
order only.
"""

from functools import lru_cache
from typing import NamedTuple

from tallyard.allocation.fit.structured.puzzle import (
    Answer,
    Option,
    OutOfSteps,
    Puzzle,
    Steps,
    bits,
)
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
        is_met = walker.meet(0, _State({}, puzzle.limits.left))
        return Outcome(answer=tuple(walker.picks) if is_met else None)
    except OutOfSteps:
        return Outcome()
    except _Stumbled as stumbled:
        return Outcome(stumble=stumbled.args[0])


def is_within_limits(puzzle: Puzzle, answer: Answer) -> bool:
    """For an answer that shares no device."""
    left, draws = list(puzzle.limits.left), dict(puzzle.limits.draws)
    for request, (_, devices) in zip(puzzle.requests, answer, strict=True):
        for device in () if request.admin else bits(devices):
            for limit, amount in draws.get(device, ()):
                left[limit] -= amount
                if left[limit] < 0:
                    return False
    return True


class _State(NamedTuple):
    values: dict[int, int]
    """For each constraint, the devices that it still allows."""
    left: tuple[int, ...]
    drawn: int = 0
    """The devices whose counters are drawn."""


class _Walker:
    def __init__(self, puzzle: Puzzle, invalid_from: int | None) -> None:
        self.puzzle = puzzle
        self.invalid = 0 if invalid_from is None else 1 << invalid_from
        self.steps = Steps(MAX_STEPS)
        self.picks: list[tuple[int, int]] = []
        self._draws = dict(puzzle.limits.draws)
        self._rank = {device: n for n, device in enumerate(puzzle.limits.order)}

    def meet(self, number: int, state: _State) -> bool:
        """Meets this request and all after it."""
        if number == len(self.puzzle.requests):
            return True
        request = self.puzzle.requests[number]
        closed = of_claim = count = depth = 0
        for earlier, (_, devices) in zip(self.puzzle.requests, self.picks, strict=False):
            if earlier.claim == request.claim:
                of_claim |= devices
                count += devices.bit_count()
            closed |= devices
            depth += devices.bit_count()
        if depth > _DEEPEST:
            raise OutOfSteps
        open_ = ~(of_claim if request.admin else closed) | self.puzzle.limits.shared
        for index, option in enumerate(request.options):
            if 0 < option.needed <= MAX_CLAIM_DEVICES - count:
                faulty = option.faulty & open_ | self.invalid
                tried = option.selected if option.all else option.usable & open_ | faulty
                order = sorted(bits(tried), key=lambda device: self._rank.get(device, device))
                if self._pick(number, index, 0, order, open_, state):
                    return True
        return False

    def _pick(
        self, number: int, index: int, got: int, rest: list[int], open_: int, state: _State
    ) -> bool:
        request = self.puzzle.requests[number]
        option = request.options[index]
        missing = option.needed - got.bit_count()
        if not missing:
            self.picks.append((index, got))
            if self.meet(number + 1, state):
                return True
            self.picks.pop()
            return False
        faulty = option.faulty & open_ | self.invalid
        for at, device in enumerate(rest):
            if len(rest) - at < missing and not faulty:
                break
            self.steps.spend()
            if faulty >> device & 1:
                raise _Stumbled(Stumble(number, index, device))
            drawn = state if request.admin else self._draw(option, device, state)
            if drawn and (option.usable & open_) >> device & 1:
                values = self._narrow(option, device, state.values)
                if values is None and option.all:
                    raise _Stumbled(Stumble(number, index, device))
                if values is not None:
                    after, more = drawn._replace(values=values), got | 1 << device
                    if self._pick(number, index, more, rest[at + 1 :], open_, after):
                        return True
            if option.all:
                break
        return False

    def _draw(self, option: Option, device: int, state: _State) -> _State | None:
        draws = () if state.drawn >> device & 1 else self._draws.get(device, ())
        draws += next((amounts for each, amounts in option.consumes if each == device), ())
        if not draws:
            return state
        left = list(state.left)
        for limit, amount in draws:
            left[limit] -= amount
            if left[limit] < 0:
                return None
        return _State(state.values, tuple(left), state.drawn | 1 << device)

    def _narrow(self, option: Option, device: int, values: dict[int, int]) -> dict[int, int] | None:
        for constraint in option.constraints:
            allowed = values.get(constraint, -1)
            group = next((g for g in self.puzzle.groups[constraint] if g >> device & 1), 0)
            if not group & allowed:
                return None
            is_distinct = constraint in self.puzzle.distinct
            values = values | {constraint: allowed & ~group if is_distinct else group}
        return values
