"""Turns msgspec's errors into reasons that name the field and what would be valid."""

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

from msgspec import inspect

from tallyard.formats.json_form import shorten
from tallyard.model.events import InputEvent
from tallyard.model.values import excerpt

_PLACE = re.compile(r"(`key` in )?`\$([\w.\[\]]*)`")
_STEP = re.compile(r"\.(\w+)|\[[\d.]+\]")
_UNKNOWN = "Object contains unknown field `"
_MISSING = "Object missing required field `"
_BAD_CHOICE = "Invalid enum value "
_WRONG_TYPE = ("Expected `", "Number out of range", "Integer value out of range")


@cache
def event_types() -> dict[str, inspect.StructType]:
    """The events that a producer may send, by `type`."""
    kinds = _branches(inspect.type_info(InputEvent))
    return {str(kind.tag): kind for kind in kinds if isinstance(kind, inspect.StructType)}


def explain(message: str, tag: object) -> str:
    """`message` is msgspec's, about an event whose `type` is `tag`."""
    event = event_types().get(tag) if isinstance(tag, str) else None
    if event is None:
        problem = "missing" if tag is None else f"{excerpt(tag)} is not a type of event"
        return f"type: {problem}; {_choices(tag, list(event_types()))}"
    problem, marker, tail = message.rpartition(" - at ")
    place = _PLACE.fullmatch(tail) if marker else None
    if place is None:
        return _reword(message, "", event)
    path, kind = place[2].lstrip("."), _follow(event, place[2])
    if place[1] and isinstance(mapping := _branch(kind, inspect.DictType), inspect.DictType):
        return f"{path}: each key must be {_describe(mapping.key_type)}"
    return _reword(problem, path, kind)


def _reword(problem: str, path: str, kind: inspect.Type | None) -> str:
    within = f"{path}." if path else ""
    struct = _branch(kind, inspect.StructType)
    if isinstance(struct, inspect.StructType) and problem.startswith((_UNKNOWN, _MISSING)):
        fields = {field.encode_name: field.type for field in struct.fields}
        name = problem.partition("`")[2][:-1]
        if problem.startswith(_MISSING) and name in fields:
            return f"{within}{name}: missing; give {_describe(fields[name])}"
        return f"{path or struct.tag}: unknown field {excerpt(name)}; {_choices(name, [*fields])}"
    if kind is not None and problem.startswith(_BAD_CHOICE):
        found = shorten(problem.removeprefix(_BAD_CHOICE), 60)
        return f"{path}: {found} is not valid; give {_describe(kind)}"
    if kind is not None and problem.startswith(_WRONG_TYPE):
        return f"{path}: give {_describe(kind)}"
    return f"{path}: {shorten(problem, 400)}" if path else shorten(problem, 400)


def _choices(found: object, valid: list[str]) -> str:
    near = get_close_matches(found[:64].lower(), valid, 1) if isinstance(found, str) else []
    return f"did you mean `{near[0]}`?" if near else f"give one of {', '.join(valid)}"


def _follow(kind: inspect.Type | None, path: str) -> inspect.Type | None:
    for step in _STEP.finditer(path):
        kind = field_type(kind, step[1]) if step[1] else item_type(kind, step[0] == "[...]")
    return kind


def is_struct(kind: inspect.Type | None) -> bool:
    return _branch(kind, inspect.StructType) is not None


def field_type(kind: inspect.Type | None, name: str) -> inspect.Type | None:
    struct = _branch(kind, inspect.StructType)
    fields = struct.fields if isinstance(struct, inspect.StructType) else ()
    return next((field.type for field in fields if field.encode_name == name), None)


def item_type(kind: inspect.Type | None, of_map: bool) -> inspect.Type | None:
    match _branch(kind, inspect.DictType if of_map else inspect.VarTupleType):
        case inspect.DictType(value_type=item) | inspect.VarTupleType(item_type=item):
            return item
    return None


def without_nulls(value: Any, kind: inspect.Type | None) -> Any:
    """Drops the fields that are null, at any depth. A map's entries are not fields, and stay."""
    if kind is None:
        return value
    if isinstance(value, list) and (item := item_type(kind, of_map=False)):
        return [without_nulls(part, item) for part in value]
    if isinstance(value, dict) and (item := item_type(kind, of_map=True)):
        return {key: without_nulls(part, item) for key, part in value.items()}
    if isinstance(value, dict) and is_struct(kind):
        fields = ((key, part, field_type(kind, key)) for key, part in value.items())
        return {
            key: without_nulls(part, known)
            for key, part, known in fields
            if part is not None or not (known or key == "type")
        }
    return value


def _branches(kind: inspect.Type | None) -> tuple[inspect.Type, ...]:
    if isinstance(kind, inspect.UnionType):
        return kind.types
    return () if kind is None else (kind,)


def _branch(kind: inspect.Type | None, wanted: type) -> inspect.Type | None:
    return next((part for part in _branches(kind) if isinstance(part, wanted)), None)


def _describe(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types=parts):
            if _branch(kind, inspect.FloatType):
                parts = tuple(part for part in parts if not isinstance(part, inspect.IntType))
            return " or ".join(_describe(p) for p in parts if not isinstance(p, inspect.NoneType))
        case inspect.LiteralType(values=values):
            return f"one of {', '.join(str(value) for value in values if value != '')}"
        case inspect.StrType(min_length=least, max_length=most):
            return f"a string of {least or 0} to {most} characters" if most else "a string"
        case inspect.IntType():
            return "a whole number" + _range(kind, 1)
        case inspect.FloatType():
            return "a finite number" + _range(kind, 0)
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType(item_type=item, min_length=least, max_length=most):
            length = f" of {least or 0} to {most} items" if most else " that is not empty"
            return f"a list{length if least or most else ''}, each item {_describe(item)}"
        case inspect.DictType(value_type=item, max_length=most):
            length = f" of at most {most} entries" if most else ""
            return f"a map{length}, each value {_describe(item)}"
        case inspect.StructType(fields=fields):
            names = [field.encode_name for field in fields if field.required]
            return f"an object with {', '.join(names or [field.encode_name for field in fields])}"
        case inspect.CustomType():
            return 'a map such as {"cpu": 2}, or a string such as "cpus:2"'
    return "any value"


def _range(kind: inspect.IntType | inspect.FloatType, step: int) -> str:
    low = kind.ge if kind.gt is None else kind.gt + step
    high = kind.le if kind.lt is None else kind.lt - step
    return "" if low is None or high is None else f" from {low} to {high}"
