"""Typed views of the fields that scheduling reads. Other fields are skipped."""

from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import field

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.kubernetes.cluster import Object, dig
from tallyard.model.event import Event
from tallyard.model.events import Invalid
from tallyard.model.values import excerpt

Amount = str | int | float
Labels = dict[str, str]
Terms = list[list[Object]]
"""A node selector in the form of a claim's `affinity`."""

_View = TypeVar("_View")
_Event = TypeVar("_Event", bound=Event)


class Untranslatable(TallyardError):
    """An object that the API server would refuse, or that is past one of Tallyard's limits."""

    def __init__(self, kind: str, found: Object, cause: object) -> None:
        parts = (dig(found, "metadata", "namespace"), dig(found, "metadata", "name"))
        name = "/".join(str(part) for part in parts if part)
        super().__init__(f"{kind} {excerpt(name)}: {cause}")


class View(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Owner(View, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(View, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Labels = field(default_factory=dict)
    annotations: Labels = field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: str = ""
    deletion_timestamp: str = ""


class Named(View, frozen=True):
    metadata: Metadata


class Expression(View, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class Term(View, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(View, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()

    def to_json(self) -> Terms:
        return [
            [msgspec.to_builtins(part) for part in term.match_expressions]
            + [msgspec.to_builtins(part) | {"field": True} for part in term.match_fields]
            for term in self.node_selector_terms
        ]


class LabelSelector(View, frozen=True):
    match_labels: Labels = field(default_factory=dict)
    match_expressions: tuple[Expression, ...] = ()

    def expressions(self) -> tuple[Expression, ...]:
        equal = (
            Expression(key, "In", (value,)) for key, value in sorted(self.match_labels.items())
        )
        return (*equal, *self.match_expressions)

    def to_json(self) -> list[Object]:
        """As one term of a node selector."""
        return [msgspec.to_builtins(part) for part in self.expressions()]

    def matches(self, labels: Labels) -> bool:
        return all_match(self.expressions(), labels)


def all_match(parts: tuple[Expression, ...], labels: Labels) -> bool:
    return all(
        (part.key in labels) == (part.operator == "Exists")
        if part.operator in ("Exists", "DoesNotExist")
        else (labels.get(part.key) in part.values) == (part.operator == "In")
        for part in parts
    )


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


def by_name(nodes: Iterable[str], operator: str = "In") -> list[Object]:
    """A term of a node selector."""
    return [{"key": "metadata.name", "operator": operator, "values": sorted(nodes), "field": True}]


def view(found: Object, shape: type[_View], kind: str) -> _View:
    """Raises Untranslatable, naming the field."""
    try:
        try:
            return msgspec.convert(found, shape)
        except msgspec.ValidationError:
            return msgspec.convert(_without_nulls(found), shape)
    except msgspec.ValidationError as error:
        hint = "; put the value in quotes" if str(error).startswith("Expected `str`") else ""
        raise Untranslatable(kind, found, f"{error}{hint}") from None


def _without_nulls(value: Any, is_labels: bool = False) -> Any:
    """As the API server reads them: a null field is absent, and a null label is empty."""
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    labels = ("labels", "annotations", "nodeSelector", "matchLabels")
    return {
        key: "" if item is None else _without_nulls(item, key in labels)
        for key, item in value.items()
        if item is not None or is_labels
    }


def checked(shape: type[_Event], fields: Object) -> _Event:
    """An event that has passed every check that a producer's would. Raises ValueError."""
    present = {name: value for name, value in fields.items() if value is not None}
    event = event_from({"type": shape.__struct_config__.tag, **present})
    if isinstance(event, Invalid):
        raise ValueError(event.reason)
    assert isinstance(event, shape)
    return event
