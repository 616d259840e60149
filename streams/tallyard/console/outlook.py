"""The coming hours of a pool: expected ends, estimated and planned starts, and windows."""

import asyncio
from collections.abc import Awaitable, Callable
from heapq import nsmallest
from threading import Event
from time import monotonic
from typing import NamedTuple

from tallyard.console import views
from tallyard.history import describe
from tallyard.history.views import Estimate
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.snapshot import load

_REST = 10
"""A forecast of the present serves for so many times as long as it took."""

Estimates = dict[str, Estimate]


class _Kept(NamedTuple):
    pool: str
    when: tuple[int, int]
    fresh_until: float
    estimates: Estimates


class Forecasts:
    """Makes one at a time, on a thread of its own, and keeps the last."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._last: _Kept | None = None

    async def of(
        self, then: views.Sample, is_live: bool, snapshot: Callable[[], Awaitable[bytes]]
    ) -> Estimates:
        if not then.waiting:
            return {}
        async with self._lock:
            last, when, began = self._last, (then.round, then.now), monotonic()
            is_fresh = last and (last.when == when or (is_live and began < last.fresh_until))
            if last and last.pool == then.pool and is_fresh:
                return last.estimates
            unwanted = Event()
            try:
                estimates = await asyncio.to_thread(_forecast, await snapshot(), then.now, unwanted)
            finally:
                unwanted.set()  # If this task is cancelled, its thread is not.
            rest = min(_REST * (monotonic() - began), 60)
            self._last = _Kept(then.pool, when, began + rest if is_live else 0, estimates)
            return estimates


def _forecast(snapshot: bytes, now: int, unwanted: Event) -> Estimates:
    from tallyard.history.estimates import estimates_from  # Loads the kernels.

    return estimates_from(load(snapshot), None, now, unwanted.is_set)


def outlook(ledger: Ledger, estimates: Estimates, now: int, span: int, most: int) -> views.Outlook:
    as_of = describe.as_of(ledger, now)
    until = as_of["now"] + span
    placed = [claim for claim in ledger.claims.values() if claim.grant]
    ends = [(end, claim) for claim in placed if (end := describe.end_of(ledger, claim, now))]
    ending = [(end, claim) for end, claim in ends if end.time <= until]
    starting = [
        (estimate.start, claim)
        for name, claim in ledger.waiting.items()
        if (estimate := estimates.get(name)) and estimate.start is not None
        if estimate.start <= until and claim.plan is None
    ]
    return views.Outlook(
        **as_of,
        until=until,
        windows=describe.windows_of(ledger),
        plans=[
            views.Coming(
                claim=describe.claim_row(claim),
                time=claim.plan.start,
                basis="plan",
                nodes=tuple(claim.plan.seats or ()),
            )
            for claim in ledger.planned.values()
            if claim.plan
        ],
        starts=[
            views.Coming(claim=describe.claim_row(claim), time=time, basis="forecast")
            for time, claim in nsmallest(most, starting, lambda each: (each[0], each[1].arrival))
        ],
        ends=[
            views.Coming(claim=describe.claim_row(claim), time=end.time, basis=end.basis)
            for end, claim in nsmallest(most, ending, lambda each: (each[0].time, each[1].arrival))
        ],
        starting=len(starting),
        last_start=max((time for time, _ in starting), default=None),
        waiting=len(ledger.waiting),
        ending=len(ending),
        endless=len(placed) - len(ends),
        placed=len(placed),
    )
