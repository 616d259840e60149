"""The TOML file of `--config`: keys for all commands first, then a table for each command."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator
from datetime import date, time
from pathlib import Path
from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperOption

from tallyard.cli import catalog
from tallyard.errors import TallyardError
from tallyard.formats.spelling import suggestion
from tallyard.formats.text import read_text
from tallyard.kafka.connection import Connection
from tallyard.model.values import excerpt

Words = tuple[str, ...]

# Known without importing every command, which would slow each start.
_USUAL_KEYS = {name.replace("_", "-") for name in Connection.__dataclass_fields__} | {"pool"}
_SECRETS = ("sasl-password", "web-token")
_LINE = re.compile(r"at line (\d+)")


class Setting(NamedTuple):
    value: object
    """As typer would get it from a flag."""
    place: str


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._tables = dict(self._flattened(_parse(path), ()))

    def settings(self, words: Words, command: TyperCommand) -> dict[str, Setting]:
        """What the file gives the command that `words` name, by the name of its parameter."""
        known, found = catalog.options(command), {}
        for depth in range(len(words) + 1):
            table = words[:depth]
            for key, value in self._tables.get(table, {}).items():
                place = self._place(table, key)
                if key in known:
                    found[known[key].name] = Setting(_as_typed(value, known[key], place), place)
                elif table == words:
                    raise _unknown_key(place, key, known)
                elif table or key not in _USUAL_KEYS:
                    self._check_is_known_within(table, key)
        return found

    def check_tables(self, name: str, command: catalog.Command) -> None:
        """Refuses a table such as [describe.nod]."""
        paths = dict(catalog.leaves(command, (name,)))
        for table in self._tables:
            if table[:-1] in paths and table[-1] in catalog.options(paths[table[:-1]]):
                raise TallyardError(
                    f"{self._place(table[:-1], table[-1])}: give text in quotes, "
                    "as you would write it after the flag, and not a table"
                )
            if table[:1] == (name,) and not any(path[: len(table)] == table for path in paths):
                raise self._unknown_table(table, [".".join(path) for path in paths])

    def _check_is_known_within(self, table: Words, key: str) -> None:
        if table:
            commands = dict(catalog.leaves(catalog.load(table[0]), table[:1])).values()
            keys = {known for command in commands for known in catalog.options(command)}
        else:
            keys = catalog.every_key()
        if key not in keys:
            raise _unknown_key(self._place(table, key), key, keys)

    def _flattened(
        self, table: dict[str, Any], words: Words
    ) -> Iterator[tuple[Words, dict[str, object]]]:
        own: dict[str, object] = {}
        for written, value in table.items():
            key = written.replace("_", "-")
            place = self._place(words, key)
            if isinstance(value, dict):
                if len(words) > 1 or (not words and key not in catalog.NAMES):
                    raise self._unknown_table((*words, key), catalog.NAMES)
                yield from self._flattened(value, (*words, key))
            elif key in own:
                raise TallyardError(f"{place}: given twice")
            elif key in _SECRETS:
                raise TallyardError(
                    f"{place}: secrets do not go here; give {key}-file, "
                    f"or set {catalog.variable(key)}"
                )
            elif key == "config":
                raise TallyardError(f"{place}: one file of settings cannot name another")
            else:
                own[key] = value
        yield words, own

    def _unknown_table(self, table: Words, commands: Collection[str]) -> TallyardError:
        name = ".".join(table)
        hint = suggestion(name, commands) or "a table is named after a command, as in [worker]"
        return TallyardError(f"{self._path}: there is no command {excerpt(name)}; {hint}")

    def _place(self, table: Words, key: str) -> str:
        return f"{self._path}: {'.'.join([*table, key])[:100]}"


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise TallyardError(f"{path}: nested too deep") from None
    except ValueError as error:
        # The line is not quoted: it may hold a registry's password.
        number = _LINE.search(str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        raise TallyardError(f"{path}: not TOML: {error}{_likely_slip(line)}") from None


def _likely_slip(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; use straight quotes"
    if "\xa0" in line:
        return "; the line has a no-break space"
    if "\\" in line:
        return "; put text with a backslash in single quotes"
    unquoted = re.fullmatch(r"\s*[\w-]+\s*[=:]\s*[^\s\"'\[{].*", line)
    return '; write key = "text", key = 1 or key = true' if unquoted else ""


def _unknown_key(place: str, key: str, known: Collection[str]) -> TallyardError:
    hint = suggestion(key, known) or "keys are named after options, which --help lists"
    return TallyardError(f"{place}: there is no such setting; {hint}")


def _as_typed(value: object, option: TyperOption, place: str) -> object:
    if option.is_flag:
        if not isinstance(value, bool):
            raise TallyardError(f"{place}: give true or false, without quotes")
        return value
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, bool | list | dict) for item in items):
        raise TallyardError(f"{place}: give text in quotes, or a number")
    texts = [item.isoformat() if isinstance(item, date | time) else str(item) for item in items]
    if any("\0" in text for text in texts):
        raise TallyardError(f"{place}: a value cannot hold the character NUL")
    texts = [os.path.expanduser(text) if text.startswith("~/") else text for text in texts]
    if option.multiple:
        return texts
    if isinstance(value, list) and option.name != "brokers":
        raise TallyardError(f"{place}: give one value, not a list")
    return ",".join(texts)
