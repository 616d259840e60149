"""Signed quantities and semantic versions, as device attributes and selectors use them."""

import re
from functools import lru_cache
from typing import NamedTuple

from tallyard.model.quantities import UNIT, parse_amount
from tallyard.model.values import excerpt

NANO = 10**9
_MOST = 10**120

_NUMBER = r"(0|[1-9]\d{0,19})"
_LABEL = r"(?:0|[1-9]\d*|\d*[A-Za-z-][\dA-Za-z-]*)"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABEL}(?:\.{_LABEL})*))?"
    r"(?:\+[\dA-Za-z-]+(?:\.[\dA-Za-z-]+)*)?",
    re.ASCII,
)


class Version(NamedTuple):
    """Tuples of this kind sort by semver.org's precedence."""

    major: int
    minor: int
    patch: int
    released: bool
    labels: tuple[tuple[bool, int, str], ...]


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """In billionths, rounded away from zero as Kubernetes does. Raises ValueError."""
    sign, digits = (-1, "+" + text[1:]) if text.startswith("-") else (1, text)
    try:
        if text == text.strip():
            return sign * parse_amount(digits, _MOST, NANO // UNIT)
    except ValueError:
        pass
    raise ValueError(f'{excerpt(text)} is not a quantity such as "500m" or "16Gi"')


def format_quantity(billionths: int) -> str:
    whole, rest = divmod(billionths, NANO)
    if rest:
        return f"{billionths}n"
    for suffix, power in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
        if whole and not whole % 2**power:
            return f"{whole >> power}{suffix}"
    return str(whole)


def parse_version(text: str) -> Version:
    match = _VERSION.fullmatch(text) if len(text) <= 256 else None
    if match is None:
        raise ValueError(f'{excerpt(text)} is not a semantic version such as "1.2.3"')
    major, minor, patch, labels = match.groups("")
    ranked = tuple(
        (False, int(label), "") if label.isdigit() else (True, 0, label)
        for label in labels.split(".")
        if label
    )
    return Version(int(major), int(minor), int(patch), not labels, ranked)


def normalize_version(text: str) -> str:
    """Drops a leading `v` and leading zeros, and fills in a missing minor or patch number."""
    parts = []
    for part in text.removeprefix("v").split(".", 2):
        bare = part.lstrip("0")
        parts.append(part if len(part) < 2 else bare if bare[:1].isdigit() else "0" + bare)
    if len(parts) < 3 and ("+" in parts[-1] or "-" in parts[-1]):
        raise ValueError(f"{excerpt(text)}: a short version may not have a label")
    return ".".join([*parts, "0", "0"][:3])
