"""Gives equal messages the same JSON, and so the same hash.

msgspec leaves a default out only if the field holds that very object. So `"pool": "default"`,
spelt out by a producer, would be written, though it is lost in Avro.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, inspect
from msgspec.structs import force_setattr

_Plan = tuple[tuple[tuple[str, object], ...], tuple[str, ...]]
"""The fields whose default has equal copies, with that default; and those that hold structs."""

_plans: dict[type, _Plan] = {}


def restore_defaults(values: Iterable[Any]) -> None:
    """Wherever a field equals its default, at any depth, makes it the default object itself."""
    for value in values:
        plan = _plans.get(type(value))
        if plan is None:
            if isinstance(value, tuple | dict):
                restore_defaults(value.values() if isinstance(value, dict) else value)
            if not isinstance(value, Struct):
                continue
            plan = _plans[type(value)] = _plan(type(value))
        for name, default in plan[0]:
            found = getattr(value, name)
            if found is not default and found == default and type(found) is type(default):
                force_setattr(value, name, default)
        for name in plan[1]:
            if found := getattr(value, name):
                restore_defaults(found if type(found) is tuple else (found,))


def _plan(kind: type) -> _Plan:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return (
        tuple((field.name, field.default) for field in info.fields if _has_copies(field.default)),
        tuple(field.name for field in info.fields if _holds_structs(field.type)),
    )


def _has_copies(default: object) -> bool:
    if isinstance(default, int):
        return not -5 <= default <= 256
    return isinstance(default, str | tuple | float | Struct) and default not in ("", ())


def _holds_structs(kind: inspect.Type) -> bool:
    match kind:
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            return any(map(_holds_structs, parts))
        case inspect.VarTupleType(item_type=part) | inspect.DictType(value_type=part):
            return _holds_structs(part)
    return isinstance(kind, inspect.StructType)
