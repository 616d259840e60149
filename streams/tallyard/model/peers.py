"""Groups of claims, and the rules that place a claim by where a group's members are."""

from typing import Annotated

from msgspec import Meta

from tallyard.model.constraints import NodeSelector
from tallyard.model.event import Event
from tallyard.model.values import Name, Value

MAX_GROUPS = 1024
MAX_RULES = 64

Groups = Annotated[tuple[Name, ...], Meta(max_length=MAX_GROUPS)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Positive = Annotated[int, Meta(ge=1, lt=2**31)]


class PeerRule(Value, frozen=True, kw_only=True):
    group: Name
    label: Name | None = None
    """Nodes with one value of it form a domain. Without it, each node is its own."""


class Spread(PeerRule, frozen=True, kw_only=True):
    max_skew: _Positive = 1
    min_domains: _Positive = 1
    among: tuple[NodeSelector, ...] | None = None
    tolerated_only: bool = False


PeerRules = Annotated[tuple[PeerRule, ...], Meta(max_length=MAX_RULES)]
Spreads = Annotated[tuple[Spread, ...], Meta(max_length=MAX_RULES)]


class Regroup(Event, frozen=True, kw_only=True, tag="regroup"):
    claim: Name
    groups: Groups


class Budget(Event, frozen=True, kw_only=True, tag="budget"):
    group: Name
    revocations: Count = 0
    gone: bool = False
