"""Predicts how long claims run, from those that have ended, and when running ones will end."""

from tallyard.ledger.claim import ClaimState
from tallyard.model.resources import Resources

RUNS_KEPT = 5
KEYS_KEPT = 4096
"""Of each of the two tables. The key that has learned nothing for longest goes first."""
LEAST_STEP_MS = 1000
_SIGNIFICANT_BITS = 4
_REACHED_LIMIT = 1 << 62

Key = tuple[bool, str, Resources | None, int, int]
"""Whether it is a user's, the user or role, the resources, the gang's size, the time limit."""
Saved = list[tuple[Key, tuple[int, ...]]]


class RunTimes:
    def __init__(self) -> None:
        self._by_shape: dict[Key, tuple[int, ...]] = {}
        self._by_owner: dict[Key, tuple[int, ...]] = {}

    def learn(self, claim: ClaimState, run_ms: int) -> None:
        if claim.limit_ms is not None and run_ms >= claim.limit_ms:
            run_ms = _REACHED_LIMIT
        for table, key in self._keys(claim):
            table[key] = (*table.pop(key, ())[1 - RUNS_KEPT :], run_ms)
            if len(table) > KEYS_KEPT + KEYS_KEPT // 8:
                for old in list(table)[:-KEYS_KEPT]:
                    del table[old]

    def guess(self, claim: ClaimState) -> int | None:
        """The mean of the last runs most like it; rounded up, so that alike claims stay alike."""
        for table, key in self._keys(claim):
            if runs := table.get(key):
                median = sorted(runs)[len(runs) // 2]
                if median == _REACHED_LIMIT:
                    return None
                longest = claim.limit_ms or median
                total = sum([longest if run == _REACHED_LIMIT else run for run in runs])
                guess = max(total // len(runs), LEAST_STEP_MS)
                shift = guess.bit_length() - _SIGNIFICANT_BITS
                return -(-guess >> shift) << shift
        return None

    def save(self) -> Saved:
        return [*self._by_shape.items(), *self._by_owner.items()]

    def load(self, saved: Saved) -> None:
        for key, runs in saved:
            (self._by_owner if key[2] is None else self._by_shape)[key] = runs

    def _keys(self, claim: ClaimState) -> list[tuple[dict[Key, tuple[int, ...]], Key]]:
        """The most telling first. Other users' runs say little of a claim with another limit."""
        spec, limit = claim.spec, claim.limit_ms or 0
        size = spec.gang.size if spec.gang else 1
        keys: list[tuple[dict[Key, tuple[int, ...]], Key]] = [
            (self._by_shape, (False, spec.role, spec.resources, size, limit)),
            (self._by_owner, (False, spec.role, None, 0, limit)),
        ]
        if spec.user is not None:
            keys[:0] = (
                (self._by_shape, (True, spec.user, spec.resources, size, limit)),
                (self._by_owner, (True, spec.user, None, 0, 0)),
            )
        return keys


def expected_run(claim: ClaimState, grace_ms: int) -> int | None:
    """None if it is taken never to end."""
    if claim.limit_ms is None:
        return claim.guess_ms
    return min(claim.guess_ms or _REACHED_LIMIT, claim.limit_ms + grace_ms)


def last_end(claim: ClaimState, grace_ms: int) -> int | None:
    """When a placed claim must have ended, if ever."""
    if claim.revoked is not None:
        return None if claim.stuck else claim.revoked.deadline
    return None if claim.limit_ms is None else claim.placed.time + claim.limit_ms + grace_ms


def expected_end(claim: ClaimState, now: int, grace_ms: int) -> int | None:
    """After `now`: a guess that has passed grows, and so does the wait for an overdue release."""
    last = last_end(claim, grace_ms)
    if last is not None and last <= now:
        return _doubled(last, LEAST_STEP_MS, now)
    if claim.guess_ms is None or claim.revoked:
        return last
    end = _doubled(claim.placed.time, claim.guess_ms, now)
    return end if last is None else min(end, last)


def _doubled(since: int, step: int, now: int) -> int:
    """Once it is overdue, at least as long again. With a shorter step, some claim of a large pool
    would always seem about to end, and plans would leave no time to backfill."""
    is_overdue = since + step <= now
    while is_overdue and step <= 2 * (now - since):
        step *= 2
    return since + step
