"""Says, briefly, how a message differs from the one that was expected."""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct

from tallyard.formats.json_form import shorten, to_json


def name_message(message: Struct) -> str:
    about = getattr(message, "claim", None) or getattr(message, "node", None)
    number = f" {message.seq}" if hasattr(message, "seq") else ""
    return f"`{message.__struct_config__.tag}`{number}" + (f" of {_value(about)}" if about else "")


def difference(found: Struct | None, wanted: Struct | None, here: str, there: str) -> str:
    """`here` names who has `found`, with its verb; `there`, who has `wanted`."""
    if found is not None and type(found) is type(wanted):
        for field in found.__struct_fields__:
            mine, theirs = getattr(found, field), getattr(wanted, field)
            if mine != theirs:
                return (
                    f"{here} {name_message(found)} with {field} {_value(mine)}, "
                    f"where {there} {_value(theirs)}"
                )
    names = ("nothing" if each is None else name_message(each) for each in (found, wanted))
    return f"{here} {next(names)}, where {there} {next(names)}"


def first_difference(
    found: Sequence[Struct], wanted: Sequence[Struct], here: str, there: str
) -> str | None:
    for mine, theirs in zip_longest(found, wanted):
        if mine != theirs:
            return difference(mine, theirs, here, there)
    return None


def _value(value: object) -> str:
    return shorten(to_json(value).decode(), 100)
