"""Times, durations and amounts as Slurm prints them. Each reader raises ValueError."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from math import ceil

from tallyard.formats.traces import GPU

_NO_TIME = ("", "unknown", "none")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", re.ASCII)
_DURATION = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d):([0-5]\d)", re.ASCII)
_CUT_SECONDS = re.compile(r"(?<=\d:\d\d)(:\d?)?\+$", re.ASCII)
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,6})?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_GRES = re.compile(r"(?:gres[:/])?gpu(:[^:]*[^\d:][^:]*)?(?::(\d{1,9}))?", re.ASCII | re.IGNORECASE)


def time_ms(text: str) -> int | None:
    """A time with no zone is taken for UTC."""
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"\d{9,10}", text, re.ASCII):
        return int(text) * 1000
    try:
        if _DATE.match(text):
            when = datetime.fromisoformat(text)
            return round(when.replace(tzinfo=when.tzinfo or UTC).timestamp() * 1000)
    except ValueError:
        pass
    raise ValueError("is not a time like 2026-03-02T08:00:00; run sacct with SLURM_TIME_FORMAT=%s")


def duration_ms(text: str) -> int:
    """One whose seconds were cut off is read to the minute."""
    if not (found := _DURATION.fullmatch(_CUT_SECONDS.sub(":00", text))):
        raise ValueError("is not a duration like 02:03:04 or 1-02:03:04")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000


def is_no_limit(text: str) -> bool:
    word = text.lower()
    return word in _NO_LIMIT or (
        word.endswith("+") and any(w.startswith(word[:-1]) for w in _NO_LIMIT)
    )


def whole(text: str) -> int:
    """A count, which sacct may shorten to `2K`."""
    if not (found := _AMOUNT.fullmatch(text)) or (not found[2] and Decimal(found[1]) % 1):
        raise ValueError("is not a whole number")
    return round(Decimal(found[1]) * _scale(found[2]))


def memory_bytes(text: str) -> int:
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError("is not an amount of memory like 64G")
    return ceil(Decimal(found[1]) * _scale(found[2] or "M"))


def tres(text: str) -> dict[str, int]:
    """Reads `cpu=8,mem=64G,node=1,gres/gpu=2` into `cpu`, `memory`, `node` and GPUs."""
    pairs = [item.strip().partition("=") for item in text.split(",")]
    if text.endswith("+") or not all(equals for _, equals, _ in pairs):
        raise ValueError("is not a list like cpu=8,mem=64G,gres/gpu=2")
    listed = {name.lower(): value for name, _, value in pairs}
    gpus = [value for name, value in listed.items() if name.startswith("gres/gpu:")]
    try:
        amounts: dict[str, int] = {
            name: whole(listed[name]) for name in ("cpu", "node") if name in listed
        }
        if "mem" in listed:
            amounts["memory"] = memory_bytes(listed["mem"])
        if gpus := [listed["gres/gpu"]] if "gres/gpu" in listed else gpus:
            amounts[GPU] = sum(map(whole, gpus))
    except ValueError as error:
        raise ValueError(f"has an amount that {error}") from None
    return amounts


def gres_gpus(text: str) -> int:
    """Of a list like `gpu:2` or `gpu:v100:4`: the plain count, else the sum of the typed ones."""
    if text.endswith("+"):
        raise ValueError("is not a list like gpu:2")
    items = re.sub(r"\([^)]*\)", "", text).split(",")
    found = [match for item in items if (match := _GRES.fullmatch(item.strip()))]
    return sum(int(match[2] or 1) for match in [m for m in found if not m[1]] or found)


def _scale(suffix: str) -> int:
    return 1 << 10 * ("KMGTP".index(suffix.upper()) + 1 if suffix else 0)
