"""What another package implements to take part in scheduling. See docs/plugins.md."""

import logging
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tallyard.model.events import Claim, NodeUp

__all__ = ["Attempt", "NodeFacts", "Plugin"]

PLUGIN_GROUP = "tallyard.plugins"


@dataclass(kw_only=True)
class Attempt:
    """One attempt to place one claim. Every step of the attempt receives the same object."""

    claim: Claim
    number: int
    node: str | None = None
    """Set from `reserve` on."""
    devices: dict[str, tuple[int, ...]] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    """For plug-ins' own use. It is empty again after a fail-over."""


@dataclass(kw_only=True, frozen=True)
class NodeFacts:
    spec: NodeUp
    claims: tuple[Claim, ...]
    """Those placed on the node, by name."""


class Plugin:
    """Answers must follow from the arguments alone, or rounds cannot be decided again."""

    def filter(self, attempt: Attempt, node: NodeFacts) -> bool:
        """Whether the claim, which fits on the node, may go there."""
        return True

    def reserve(self, attempt: Attempt, node: NodeFacts) -> bool:
        """Called for the chosen node. False sends the claim to the next best."""
        return True

    def unreserve(self, attempt: Attempt) -> None:
        """Undoes `reserve`. It may be called twice, or without a `reserve` before it."""


@cache
def load_extension(group: str, name: str) -> Any:
    """The object behind an entry point, or None if no package supplies one that loads."""
    from importlib.metadata import entry_points  # slow to import, and few pools need it

    try:
        return next((point.load() for point in entry_points(group=group, name=name)), None)
    except Exception as error:  # a broken package must not stop the pool
        logging.getLogger(__name__).warning("cannot load %r of %s: %r", name, group, error)
        return None
