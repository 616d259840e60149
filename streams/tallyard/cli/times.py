"""Lengths of time and coming moments, as options give them."""

import re
from contextlib import suppress

from tallyard.errors import TallyardError
from tallyard.history.moment import parse_moment
from tallyard.model.values import excerpt

_DAY_MS = 86_400_000
_LENGTH = re.compile(r"(\d[\d.]*\s*(ms|s|m|h|d)\s*)+", re.ASCII | re.IGNORECASE)


def length_ms(option: str, text: str) -> int:
    with suppress(TallyardError):
        if _LENGTH.fullmatch(text.strip()) and (length := parse_moment(text, int).time):
            return length
    raise TallyardError(f"{option} {excerpt(text)}: write a length of time, as in 90m or 1d12h")


def coming_time(option: str, text: str, after: int) -> int:
    """A time of day is its next occurrence, and a length counts from `after`."""
    words = text.strip().lower()
    if words == "now":
        return after
    if _LENGTH.fullmatch(length := words.removeprefix("in ").removeprefix("+")):
        return after + length_ms(option, length)
    with suppress(TallyardError):
        is_past = words.startswith("-") or words.endswith("ago")
        if not is_past and (time := parse_moment(text, lambda: after + _DAY_MS).time) is not None:
            return time
    raise TallyardError(
        f"{option} {excerpt(text)}: write 02:00 (UTC), 2026-03-01T02:00+08:00, +2h or now"
    )
