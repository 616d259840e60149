"""Runs the pool's plug-ins: each may filter nodes, and take part in reserve and unreserve."""

import logging
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from tallyard.allocation.fit.request import Spot
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.values import excerpt
from tallyard.plugins import PLUGIN_GROUP, Attempt, NodeFacts, Plugin, load_extension


class Plugins:
    """A plug-in that raises counts as saying no; it cannot stop the pool."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._attempts: WeakKeyDictionary[ClaimState, Attempt] = WeakKeyDictionary()
        self._loaded: list[tuple[str, Plugin]] = []
        self._names: tuple[str, ...] = ()
        self.active = False
        self.missing: str | None = None
        self.configure()

    def configure(self) -> None:
        if (names := self._ledger.settings.plugins) == self._names:
            return
        self._names = names
        made = [(name, _made(name)) for name in names]
        self.active, self.missing = bool(names), _first_missing(made)
        self._loaded = [(name, plugin) for name, plugin in made if plugin is not None]

    def refusal(
        self, claim: ClaimState, node: Node, seated: Iterable[ClaimState] = (), empty: bool = False
    ) -> str | None:
        """The first plug-in that filters the node out, or would were the node `empty`."""
        attempt = self._attempt(claim, claim.attempt + 1)
        facts = _facts(node, [*(() if empty else node.claims.values()), *seated])
        for name, plugin in self._loaded:
            try:
                if not plugin.filter(attempt, facts):
                    return name
            except Exception:
                return name
        return None

    def reserve(self, claim: ClaimState, spot: Spot) -> bool:
        """All or none: after a refusal, every plug-in has been told to unreserve."""
        attempt = self._attempt(claim, claim.attempt + 1)
        attempt.node, attempt.devices = spot.node.name, dict(spot.devices or {})
        try:
            facts = _facts(spot.node, spot.node.claims.values())
            reserved = all(plugin.reserve(attempt, facts) for _, plugin in self._loaded)
        except Exception:
            reserved = False
        if not reserved:
            self.unreserve(claim, attempt.number, spot.node.name)
        return reserved

    def unreserve(self, claim: ClaimState, number: int, node: str) -> None:
        attempt = self._attempt(claim, number)
        attempt.node = node
        for _, plugin in reversed(self._loaded):
            try:
                plugin.unreserve(attempt)
            except Exception:  # the others must still be told
                continue

    def _attempt(self, claim: ClaimState, number: int) -> Attempt:
        attempt = self._attempts.get(claim)
        if attempt is None or attempt.number != number:
            attempt = self._attempts[claim] = Attempt(claim=claim.spec, number=number)
        return attempt


def missing_plugin(names: tuple[str, ...]) -> str | None:
    return _first_missing((name, _made(name)) for name in names)


def _first_missing(made: Iterable[tuple[str, Plugin | None]]) -> str | None:
    for name, plugin in made:
        if plugin is None:
            where = f"entry points `{PLUGIN_GROUP}`"
            return f"plug-in {excerpt(name)} is not installed, or does not start ({where})"
    return None


def _made(name: str) -> Plugin | None:
    kind = load_extension(PLUGIN_GROUP, name)
    try:
        return None if kind is None else kind()
    except Exception as error:
        logging.getLogger(__name__).warning("plug-in %r does not start: %r", name, error)
        return None


def _facts(node: Node, claims: Iterable[ClaimState]) -> NodeFacts:
    specs = sorted((claim.spec for claim in claims), key=lambda spec: spec.claim)
    return NodeFacts(spec=node.spec, claims=tuple(specs))
