"""Kubernetes' functions for selectors, on plain values.

The CEL library cannot carry objects of ours, so a quantity or a version is a map with one key.
Unlike text or bytes, maps have no order, so `a < b` fails on them as it does in Kubernetes.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from tallyard.model.device_values import NANO, normalize_version, parse_quantity, parse_version

Boxed = dict[str, str]


def quantity(text: str) -> Boxed:
    return {"quantity": str(parse_quantity(text))}


def semver(text: str, normalize: bool = False) -> Boxed:
    text = normalize_version(text) if normalize else text
    parse_version(text)
    return {"semver": text.partition("+")[0]}


def _open(value: Boxed, kind: str) -> str:
    if kind not in value:
        raise ValueError(f"no such overload: expected a {kind}")
    return value[kind]


def _nanos(value: Boxed | int) -> int:
    return value * NANO if isinstance(value, int) else int(_open(value, "quantity"))


def _order(one: Any, other: Any) -> int:
    return int(one > other) - int(one < other)


def _compare(one: Boxed, other: Boxed) -> int:
    if "semver" in one:
        return _order(parse_version(one["semver"]), parse_version(_open(other, "semver")))
    return _order(_nanos(one), _nanos(other))


def _is_integer(value: Boxed) -> bool:
    whole, rest = divmod(_nanos(value), NANO)
    return not rest and -(2**63) <= whole < 2**63


def _as_integer(value: Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // NANO


def _accepts(read: Callable[..., Boxed]) -> Callable[..., bool]:
    def test(*arguments: Any) -> bool:
        try:
            read(*arguments)
        except ValueError:
            return False
        return True

    return test


# A signature is `name(parameters) result`; a leading dot makes the first parameter the receiver.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity(string) boxed": quantity,
    "isQuantity(string) bool": _accepts(quantity),
    "sign(boxed) int": lambda value: _order(_nanos(value), 0),
    ".isInteger(boxed) bool": _is_integer,
    ".asInteger(boxed) int": _as_integer,
    ".asApproximateFloat(boxed) double": lambda value: _nanos(value) / NANO,
    ".add(boxed,boxed) boxed": lambda a, b: {"quantity": str(_nanos(a) + _nanos(b))},
    ".add(boxed,int) boxed": lambda a, b: {"quantity": str(_nanos(a) + _nanos(b))},
    ".sub(boxed,boxed) boxed": lambda a, b: {"quantity": str(_nanos(a) - _nanos(b))},
    ".sub(boxed,int) boxed": lambda a, b: {"quantity": str(_nanos(a) - _nanos(b))},
    "semver(string) boxed": semver,
    "semver(string,bool) boxed": semver,
    "isSemver(string) bool": _accepts(semver),
    "isSemver(string,bool) bool": _accepts(semver),
    ".major(boxed) int": lambda value: parse_version(_open(value, "semver")).major,
    ".minor(boxed) int": lambda value: parse_version(_open(value, "semver")).minor,
    ".patch(boxed) int": lambda value: parse_version(_open(value, "semver")).patch,
    ".compareTo(boxed,boxed) int": _compare,
    ".isGreaterThan(boxed,boxed) bool": lambda a, b: _compare(a, b) > 0,
    ".isLessThan(boxed,boxed) bool": lambda a, b: _compare(a, b) < 0,
    ".isSorted(list) bool": lambda items: all(a <= b for a, b in pairwise(items)),
    ".sum(list) dyn": sum,
    ".min(list) dyn": min,
    ".max(list) dyn": max,
}
