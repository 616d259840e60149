"""`python -m tallyard.formats.reference` writes the tables of docs/messages.md from the schemas."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import get_args

from tallyard.formats import schemas
from tallyard.formats.schemas import Schema
from tallyard.model.commands import AnyCommand, Command
from tallyard.model.event import Event
from tallyard.model.events import InputEvent, NodeEvent, PolicyEvent, Usage

PAGE = schemas.ROOT.parent / "docs/messages.md"

_TABLE = re.compile(r"(<!-- from schemas/: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_WORDS = {"int": "integer", "long": "integer", "double": "number"}
_OF_EVERY_EVENT = ("type", *Event.__struct_fields__)
_OF_EVERY_COMMAND = ("type", *Command.__struct_fields__)


def refreshed(page: str) -> str:
    """The page with today's tables between its markers."""
    tables = _tables()
    page = _TABLE.sub(lambda found: found[1] + tables.pop(found[2]) + found[3], page)
    if tables:
        raise ValueError(f"{PAGE.name} has no marker for {', '.join(tables)}")
    return page


def _tables() -> dict[str, str]:
    elsewhere = {*get_args(NodeEvent), *get_args(PolicyEvent), Usage}
    on_topic = {
        "nodes": get_args(NodeEvent),
        "claims": [kind for kind in get_args(InputEvent) if kind not in elsewhere],
        "usage": [Usage],
        "policy": get_args(PolicyEvent),
    }
    journal = sorted(_folder("journal"), key=lambda schema: schema["name"] != "Record")
    return {
        **{topic: _table(_of(kinds), _OF_EVERY_EVENT) for topic, kinds in on_topic.items()},
        "commands": _table(_of(get_args(AnyCommand)), _OF_EVERY_COMMAND),
        "parts": _table(_folder("parts")),
        "journal": _table(journal),
        "storage": _table(_folder("storage")),
    }


def _of(kinds: Iterable[type]) -> list[Schema]:
    return [schemas.by_name()[kind.__name__] for kind in kinds]


def _folder(name: str) -> list[Schema]:
    return [schemas.sources()[path.stem] for path in sorted(schemas.ROOT.glob(f"{name}/*.avsc"))]


def _table(records: list[Schema], common: tuple[str, ...] = ()) -> str:
    rows = [("message and fields", "type", "default", "meaning"), ("---",) * 4]
    first_with: dict[str, str] = {}
    for record in records:
        title, fields = _title(record), [*_field_rows(record, common)]
        first = first_with.setdefault(repr(fields), title)
        if len(fields) > 2 and first != title:
            rows.append((f"**{title}**", "", "", f"{record['doc']} Its fields are {first}'s."))
        else:
            rows += [(f"**{title}**", "", "", record["doc"]), *fields]
    return "".join(f"| {' | '.join(row)} |\n".replace("|  ", "| ") for row in rows)


def _title(record: Schema) -> str:
    """A message's `type`, or a part's name."""
    tags = [field["default"] for field in record["fields"] if field["name"] == "type"]
    return f"`{tags[0]}`" if tags else str(record["name"])


def _field_rows(record: Schema, common: tuple[str, ...]) -> Iterator[tuple[str, str, str, str]]:
    if "id" in [field["name"] for field in record["fields"]]:
        common = _OF_EVERY_EVENT
    for field in record["fields"]:
        if field["name"] not in ("type", *common):
            yield f"`{field['name']}`", _kind(field["type"]), _default(field), field["doc"]


def _default(field: Schema) -> str:
    if "default" not in field:
        return "required"
    return "" if field["default"] in (None, [], {}, "") else f"`{json.dumps(field['default'])}`"


def _kind(schema: Schema) -> str:
    if isinstance(schema, str):
        record = schemas.by_name().get(schema)
        return _title(record) if record else _WORDS.get(schema, schema)
    if schemas.holds_amounts(schema):
        return "resources"
    if isinstance(schema, dict):
        if schema["type"] == "array":
            return f"[{_kind(schema['items'])}]"
        return f"{{{_kind(schema['values'])}}}"
    kinds = [_kind(branch) for branch in schema if branch != "null"]
    for wider, narrower in (("resources", "string"), ("number", "integer")):
        kinds = [kind for kind in kinds if kind != narrower or wider not in kinds]
    return " or ".join(kinds) if len(kinds) <= 3 else "message"


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
