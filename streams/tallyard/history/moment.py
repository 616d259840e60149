"""Points in a pool's past, as people write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.spans import span_ms
from tallyard.model.values import excerpt

LEAST_EPOCH_MS = 10**11
"""March 1973. A bare number below this is a round."""

_DAY_MS = 86_400_000
_SPAN = re.compile(r"([+-]?)(\d.*?)(ago)?", re.ASCII)
_ROUND = re.compile(r"(#|round\s*|seq\s*)?(\d{1,18})", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Moment(NamedTuple):
    """The end of one round, or of the last round at or before a time."""

    round: int | None = None
    time: int | None = None

    def includes(self, seq: int, time: int) -> bool:
        return (self.round is None or seq <= self.round) and (
            self.time is None or time <= self.time
        )


NOW = Moment()


def parse_moment(text: str | None, now: Callable[[], int]) -> Moment:
    """`now` is called only for a time of day and for a span that counts back."""
    if text is None or (words := text.strip().lower()) == "now":
        return NOW
    if found := _ROUND.fullmatch(words):
        number = int(found[2])
        return Moment(round=number) if found[1] or number < LEAST_EPOCH_MS else Moment(time=number)
    if (found := _SPAN.fullmatch(words)) and (span := span_ms(found[2])) is not None:
        return Moment(time=now() - span if found[1] == "-" or found[3] else span)
    written = re.sub(r"\s*UTC$", "Z", words.upper())
    with suppress(ValueError, OverflowError):
        if clock := re.match(r"(\d?\d)(:.*)", written):
            return Moment(time=_latest(time.fromisoformat(clock[1].zfill(2) + clock[2]), now()))
        return Moment(time=_epoch_ms(datetime.fromisoformat(written)))
    raise TallyardError(
        f"{excerpt(text)} is not a time or a round; write, say, 02:10 (UTC), "
        "2026-03-01T02:10+08:00, '15m ago', +90s (a simulated clock) or 1234 (a round)"
    )


def _latest(of_day: time, now: int) -> int:
    since_midnight = _epoch_ms(datetime.combine(_EPOCH.date(), of_day)) % _DAY_MS
    # A simulated clock that is still in its first day has no yesterday.
    return max(since_midnight, now - (now - since_midnight) % _DAY_MS)


def _epoch_ms(when: datetime) -> int:
    return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
