"""Reads the YAML of `tallyard apply`: for each pool, a document of settings, roles and senders."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import yaml

from tallyard.errors import TallyardError
from tallyard.formats.events import DEFAULT_POOL, event_from
from tallyard.formats.json_form import json_decoder
from tallyard.formats.spelling import suggestion
from tallyard.formats.text import Path, name_of, read_text
from tallyard.model.event import Event
from tallyard.model.events import Invalid, SetPool, SetRole, SetSender, Window
from tallyard.model.values import excerpt

MOST_VALUES = 1_000_000
"""Aliases can make a short file stand for any number of values."""

_TEXT_FIELDS = ("selector", "tolerations", "nodes", "role", "roles", "reason")
_TAG = "tag:yaml.org,2002:"
_NUMBER = re.compile(r"(-?)\+?0*(\d{1,30}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?)", re.ASCII)
_numbers = json_decoder(int | float | str)

Entries = dict[str, tuple[yaml.Node, yaml.Node]]
"""By the text of each key: its node, and its value's."""


class Policy(NamedTuple):
    settings: SetPool
    roles: list[SetRole]
    senders: list[SetSender]
    windows: list[Window] | None
    """None if the document does not speak of windows."""

    @property
    def pool(self) -> str:
        return self.settings.pool


def read_policies(path: Path) -> list[Policy]:
    """Raises TallyardError, naming the line, at the first fault."""
    where, text = name_of(path), read_text(path)
    try:
        policies = list(_Reader(where).policies(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" * ("'\\t'" in str(error.problem))
        raise TallyardError(f"{where}:{line}: not YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise TallyardError(f"{where}: not YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise TallyardError(f"{where}: nested too deep") from None
    if not policies:
        raise TallyardError(f"{where} is empty; give `roles`, `settings` or both")
    return policies


class _Reader:
    """Works on YAML's nodes: they know their lines, and a role called `no` or `007` stays text."""

    def __init__(self, where: str) -> None:
        self._where, self._values = where, 0

    def policies(self, text: str) -> Iterator[Policy]:
        if "\xa0" in text and (found := re.search("^[^#\n]*\xa0", text, re.MULTILINE)):
            line = text.count("\n", 0, found.end()) + 1
            raise TallyardError(f"{self._where}:{line}: a no-break space; type a plain one")
        seen = set()
        for document in yaml.compose_all(text, yaml.SafeLoader):
            if _is_null(document):
                continue
            policy = self._policy(document)
            if policy.pool in seen:
                raise self._fault(document, f"pool {excerpt(policy.pool)} has a document already")
            seen.add(policy.pool)
            yield policy

    def _policy(self, document: yaml.Node) -> Policy:
        parts = self._entries(document, "a document")
        self._refuse_others(parts, ["pool", "settings", "roles", "senders", "windows"], "")
        values = {name: value for name, (_, value) in parts.items()}
        pool = values.get("pool")
        if pool is not None and (not isinstance(pool, yaml.ScalarNode) or _is_null(pool)):
            raise self._fault(pool, "pool: give its name")
        fixed = {"pool": DEFAULT_POOL if pool is None else pool.value}
        given = values.get("settings")
        settings = self._event(SetPool, fixed, given or document, given, "settings")
        roles = [
            self._event(SetRole, fixed | {"role": name}, key, value, f"role {excerpt(name)}")
            for name, (key, value) in self._entries(values.get("roles"), "roles").items()
        ]
        senders = [
            self._event(SetSender, fixed | {"name": name}, key, value, f"sender {excerpt(name)}")
            for name, (key, value) in self._entries(values.get("senders"), "senders").items()
        ]
        windows = [
            self._event(Window, fixed | {"window": name}, key, value, f"window {excerpt(name)}")
            for name, (key, value) in self._entries(values.get("windows"), "windows").items()
        ]
        return Policy(settings, roles, senders, windows if "windows" in values else None)

    def _event(
        self,
        kind: type[Event],
        fixed: dict[str, str],
        named_at: yaml.Node,
        node: yaml.Node | None,
        what: str,
    ) -> Any:
        entries = self._entries(node, what)
        taken = {*Event.__struct_fields__, *fixed, "gone"}
        known = [name for name in kind.__struct_encode_fields__ if name not in taken]
        self._refuse_others(entries, known, what)
        fields = {name: self._field(name, value) for name, (_, value) in entries.items()}
        event = event_from({"type": kind.__struct_config__.tag, **fixed, **fields})
        if isinstance(event, Invalid):
            field = re.split(r"[:.\[]", event.reason)[0]
            place = entries[field][0] if field in entries else named_at
            raise self._fault(place, f"{what}: {event.reason}")
        return event

    def _refuse_others(self, entries: Entries, known: list[str], within: str) -> None:
        for name, (key, _) in entries.items():
            if name not in known:
                hint = suggestion(name, known) or f"give one of {', '.join(known)}"
                problem = f"unknown key {excerpt(name)}; {hint}"
                raise self._fault(key, f"{within}: {problem}" if within else problem)

    def _entries(self, node: yaml.Node | None, what: str) -> Entries:
        if node is None or _is_null(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._fault(node, f"{what} must be a map: write `key: value`, one a line")
        merged: Entries = {}
        own: Entries = {}
        for key, value in node.value:
            self._spend(key)
            if key.tag == f"{_TAG}merge":
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    merged = self._entries(source, "what `<<` names") | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise self._fault(key, "a key must be a name")
            elif key.value in own:
                raise self._fault(key, f"{excerpt(key.value)} is given twice")
            else:
                own[key.value] = key, value
        return merged | own

    def _field(self, name: str, node: yaml.Node) -> object:
        value = self._plain(node, as_text=name in _TEXT_FIELDS)
        if name not in ("from", "until") or not isinstance(value, str):
            return value
        try:
            when = datetime.fromisoformat(value)
            return round(when.replace(tzinfo=when.tzinfo or UTC).timestamp() * 1000)
        except ValueError:
            problem = f"{name}: write a date and time, as in 2026-03-01T02:00Z"
            raise self._fault(node, problem) from None

    def _plain(self, node: yaml.Node, as_text: bool) -> object:
        self._spend(node)
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, "it").items()
            return {name: self._plain(value, as_text) for name, (_, value) in entries}
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(each, as_text) for each in node.value]
        if as_text:
            return None if _is_null(node) else node.value
        if node.tag == f"{_TAG}bool":
            return yaml.SafeLoader.bool_values.get(node.value.lower(), node.value)
        # YAML 1.1 would read 010 as 8 and 1:30 as 90.
        number = _NUMBER.fullmatch(node.value.replace("_", ""))
        if number and node.tag in (f"{_TAG}int", f"{_TAG}float"):
            return _numbers.decode(number[1] + number[2])
        return None if _is_null(node) else node.value

    def _spend(self, node: yaml.Node) -> None:
        self._values += 1
        if self._values > MOST_VALUES:
            raise self._fault(node, f"the file stands for more than {MOST_VALUES:,} values")

    def _fault(self, node: yaml.Node, problem: str) -> TallyardError:
        return TallyardError(f"{self._where}:{node.start_mark.line + 1}: {problem}")


def _is_null(node: yaml.Node) -> bool:
    return node.tag == f"{_TAG}null"
