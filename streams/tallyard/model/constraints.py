"""Which nodes a claim may use: selectors, node affinity, taints and tolerations."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tallyard.model.values import Name, Text, Value

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Taint(Value, frozen=True, kw_only=True):
    key: Name
    value: Text = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Toleration(Value, frozen=True, kw_only=True, rename="camel"):
    key: Text = ""
    operator: Literal["", "Equal", "Exists"] = "Equal"
    value: Text = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    """Taken so that a pod's tolerations can be pasted in; a taint never evicts here."""

    def __post_init__(self) -> None:
        if self.operator == "Exists" and self.value:
            raise ValueError("`value` must be empty when `operator` is Exists")
        if self.operator != "Exists" and not self.key:
            raise ValueError("`operator` must be Exists when `key` is empty")

    def covers(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Requirement(Value, frozen=True, kw_only=True):
    """A Kubernetes node selector requirement, on a label or, with `field`, on the node's name."""

    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[Text, ...] = ()
    field: bool = False

    def matches(self, node: str, labels: dict[str, str]) -> bool:
        found = node if self.field else labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (found in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (found is not None) == (self.operator == "Exists")
        numbers = [found or "", *self.values]
        if len(numbers) != 2 or not all(map(_INTEGER.fullmatch, numbers)):
            return False
        label, bound = map(int, numbers)
        return label > bound if self.operator == "Gt" else label < bound


NodeSelector = tuple[tuple[Requirement, ...], ...]
"""Terms, of which one must match; a term needs all its requirements, and at least one."""


def selects(terms: NodeSelector, node: str, labels: dict[str, str]) -> bool:
    return any(term and all(part.matches(node, labels) for part in term) for term in terms)


class Constraints(Value, frozen=True, kw_only=True, cache_hash=True):
    """A claim's conditions on a node, in a form that can be a key."""

    selector: tuple[tuple[str, tuple[str, ...]], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[NodeSelector, ...] = ()
    reserved_for: str | None = None
    """Only nodes with a reservation that this role may use as its own."""

    def selects(self, node: str, labels: dict[str, str]) -> bool:
        return all(labels.get(key) in values for key, values in self.selector) and all(
            selects(terms, node, labels) for terms in self.affinity
        )

    def tolerates(self, taints: tuple[Taint, ...]) -> bool:
        return all(taint.effect == "PreferNoSchedule" or self._covers(taint) for taint in taints)

    def would_rather_avoid(self, taints: tuple[Taint, ...]) -> bool:
        return any(t.effect == "PreferNoSchedule" and not self._covers(t) for t in taints)

    def _covers(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)


UNCONSTRAINED = Constraints()
