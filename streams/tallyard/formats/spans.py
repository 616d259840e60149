"""Lengths of time, as in `2h30m`."""

import re

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PART = re.compile(r"(\d{1,16}(?:\.\d{1,6})?)\s*(ms|s|m|h|d)\s*", re.ASCII)
_SPAN = re.compile(rf"(?:{_PART.pattern})+", re.ASCII)


def span_ms(text: str) -> int | None:
    """None if the text is not one."""
    if not _SPAN.fullmatch(words := text.strip().lower()):
        return None
    return sum(round(float(count) * _UNITS[unit]) for count, unit in _PART.findall(words))
