"""Reads Kubernetes objects from JSON or YAML: documents, `kubectl get` lists, or both."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from tallyard.errors import TallyardError
from tallyard.formats.text import Path, name_of, read_text
from tallyard.kubernetes.annotations import log
from tallyard.kubernetes.cluster import Object
from tallyard.model.values import excerpt

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000

_BLANK = re.compile(r"[\s\ufeff]*")
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    """Like kubectl, it leaves dates, `1:30` and `=` as text."""


def _number(loader: _Loader, node: yaml.ScalarNode) -> object:
    if ":" in node.value:
        return node.value
    is_int = node.tag.endswith("int")
    return loader.construct_yaml_int(node) if is_int else loader.construct_yaml_float(node)


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _number)


def read_objects(path: Path) -> Iterator[Object]:
    """Each object has a `kind` and `metadata`. Raises TallyardError, naming the place."""
    where = name_of(path)
    documents = _documents(read_text(path), where)
    if not any(documents):
        log.warning("%s is empty", where)
    for number, document in enumerate(documents, 1):
        yield from _unpack(document, f"{where}: document {number}", {})


def _documents(text: str, where: str) -> list[Any]:
    json_error = None
    try:
        if _STARTS_AS_JSON.match(text):
            try:
                return list(_json_documents(text, where))
            except json.JSONDecodeError as error:
                json_error = f"{where}:{error.lineno}: not JSON: {error.msg}"
        _check_yaml_size(text, where)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise TallyardError(json_error or f"{where}:{_explain(error, text)}") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:
        cause = str(error).partition("\n")[0]
        raise TallyardError(json_error or f"{where}: not YAML or JSON: {cause}") from None
    except RecursionError:
        raise _too_deep(where) from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n", number + 1)[number : number + 1])
    hint = "; indent with spaces, not tabs" if line.lstrip(" ").startswith("\t") else ""
    if "\xa0" in text:
        hint += "; the file has no-break spaces, which YAML does not take for spaces"
    return f"{number + 1}: not YAML: {error.problem}, in {excerpt(line)}{hint}"


def _json_documents(text: str, where: str) -> Iterator[Any]:
    """One value, or several in a row, as `kubectl get --watch -o json` and `jq` print them."""
    decoder, at = json.JSONDecoder(), 0
    while (gap := _BLANK.match(text, at)) and gap.end() < len(text):
        document, at = decoder.raw_decode(text, gap.end())
        level = [document]
        for _ in range(MAX_DEPTH):
            parts = (each.values() if isinstance(each, dict) else each for each in level)
            level = [
                item
                for part in parts
                if not isinstance(part, str | int | float | None)
                for item in part
                if isinstance(item, dict | list)
            ]
        if level:
            raise _too_deep(where)
        yield document


def _check_yaml_size(text: str, where: str) -> None:
    """Refuses nesting that would overflow the parser's stack, and aliases that multiply."""
    open_: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    aliased = 0
    for written, event in enumerate(yaml.parse(text, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            open_.append((event.anchor, written + aliased))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias from within would never end
            if len(open_) > MAX_DEPTH:
                raise _too_deep(where)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_.pop()
            sizes[anchor] = written + aliased - start
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
            if aliased > MAX_ALIASED_VALUES:
                raise TallyardError(f"{where}: aliases add more than {MAX_ALIASED_VALUES} values")


def _too_deep(where: str) -> TallyardError:
    return TallyardError(f"{where}: nested more than {MAX_DEPTH} deep")


def _unpack(document: Any, where: str, implied: Object) -> Iterator[Object]:
    """The API's own lists, such as a PodList, leave the kind out of their items."""
    if document is None:
        return
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _unpack(item, f"{where}, item {number}", implied)
        return
    found = implied | document if isinstance(document, dict) else {}
    kind = found.get("kind")
    if not kind or not isinstance(kind, str):
        raise TallyardError(f"{where} is not a Kubernetes object: it has no `kind`")
    if kind.endswith("List") and ("items" in found or kind == "List"):
        of_items = {"kind": kind.removesuffix("List"), "apiVersion": found.get("apiVersion")}
        yield from _unpack(found.get("items"), where, of_items)
    else:
        yield found
