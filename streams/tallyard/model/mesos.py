"""Mesos resource strings, such as `cpus(ml):2; mem:2929; ports:[31000-32000]`."""

import re
from collections.abc import Iterator

from tallyard.model.values import excerpt

_NAMES = {
    "cpus": ("cpu", 1),
    "mem": ("memory", 2**20),
    "disk": ("disk", 2**20),
    "gpus": ("nvidia.com/gpu", 1),
}
_HEAD = re.compile(r"([\w/.-]+)\s*(?:\(([^()]*)\))?")
_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", re.ASCII)


def mesos_items(text: str) -> Iterator[tuple[str, str, object, int]]:
    """Yields each item's resource name, role (`*` if unreserved), value and the value's unit."""
    for item in filter(None, map(str.strip, text.split(";"))):
        head, colon, value = item.rpartition(":")
        match = _HEAD.fullmatch(head.strip())
        if not colon or match is None:
            raise ValueError(
                f"{excerpt(item)} is not `name:value` or `name(role):value`, "
                'as in "cpus:4; mem:2929; ports:[31000-32000]"'
            )
        name, unit = _NAMES.get(match[1], (match[1], 1))
        value = value.strip()
        if unit != 1 and value[-1:].isalpha():
            raise ValueError(f"{excerpt(item)} has a unit; give a plain number of MiB")
        role = (match[2] or "").strip() or "*"
        yield name, role, _ranges(value) if name == "ports" else value, unit


def _ranges(text: str) -> list[list[int]]:
    matches = [_RANGE.fullmatch(part.strip()) for part in text[1:-1].split(",") if part.strip()]
    if text[:1] + text[-1:] != "[]" or not all(matches):
        raise ValueError(f"ports: {excerpt(text)} is not a list of ranges such as [31000-32000]")
    return [[int(match[1]), int(match[2] or match[1])] for match in matches if match]
