"""A pool's map of nodes, with all that its filters need.

It needs no ledger, so the map of a past round is a saved map and the changes since.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from tallyard.console.node_map import map_node
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.values import role_is_within

NodeState = Literal["free", "failed", "drained", "revoked"]


class NodeFilter(NamedTuple):
    text: str
    label: str | None
    role: str | None
    state: NodeState | None


class Tile(msgspec.Struct, array_like=True, gc=False):
    drawn: msgspec.Raw
    """A `MapNode`, as JSON."""
    roles: tuple[str, ...]
    states: tuple[NodeState, ...]


class PoolMap(msgspec.Struct, array_like=True):
    """A whole map, or what a round changed in one. A node that went has no tile."""

    tiles: dict[str, Tile | None] = {}
    labels: dict[str, dict[str, str]] = {}

    def update(self, changes: "PoolMap") -> None:
        self.tiles |= changes.tiles
        self.labels |= changes.labels
        for name in [name for name, tile in changes.tiles.items() if tile is None]:
            del self.tiles[name]
            self.labels.pop(name, None)

    def changes(self, ledger: Ledger, names: Iterable[str]) -> "PoolMap":
        """Where these nodes of the ledger differ from this map."""
        found = PoolMap()
        for name in names:
            node = ledger.nodes.get(name)
            tile = _tile(ledger, node) if node else None
            if tile != self.tiles.get(name):
                found.tiles[name] = tile
            if node and node.spec.labels != self.labels.get(name):
                found.labels[name] = node.spec.labels
        return found

    def find(self, wanted: NodeFilter) -> tuple[list[Tile], Literal["label", "name"] | None]:
        """The tiles in order, and what the text was found as."""
        names: Iterable[str] = self.tiles
        matched: Literal["label", "name"] | None = None
        if text := wanted.text.strip().casefold():
            names, matched = self._labelled(text), "label"
            if not names:
                names, matched = self._named(text), "name"
        if label := wanted.label:
            names = (n for n in names if label in map("=".join, self.labels[n].items()))
        tiles = filter(None, map(self.tiles.get, sorted(names, key=natural)))
        return [tile for tile in tiles if _passes(tile, wanted)], matched

    def _named(self, text: str) -> list[str]:
        """The nodes with this in their name, or in the name of a label."""
        keys = {key for key in set[str]().union(*self.labels.values()) if text in key.casefold()}
        return [
            n for n in self.tiles if text in n.casefold() or not keys.isdisjoint(self.labels[n])
        ]

    def _labelled(self, text: str) -> list[str]:
        """A label's key or value must be whole, since `A10` is not `A100`."""
        pairs = {pair for labels in self.labels.values() for pair in labels.items()}
        pairs = {pair for pair in pairs if text in map(str.casefold, (*pair, "=".join(pair)))}
        return [
            name
            for name, labels in self.labels.items()
            if pairs and (not pairs.isdisjoint(labels.items()) or name.casefold() == text)
        ]


def _passes(tile: Tile, wanted: NodeFilter) -> bool:
    if wanted.role and not any(role_is_within(role, wanted.role) for role in tile.roles):
        return False
    return wanted.state is None or wanted.state in tile.states


def _tile(ledger: Ledger, node: Node) -> Tile:
    drawn, claims = map_node(ledger, node), node.claims.values()
    cells = {cells.state for bank in drawn.devices.values() for cells in bank}
    states: dict[NodeState, bool] = {
        "free": "free" in cells and not drawn.drained,
        "failed": "failed" in cells,
        "drained": drawn.drained,
        "revoked": any(claim.revoked for claim in claims),
    }
    return Tile(
        msgspec.Raw(msgspec.json.encode(drawn)),
        tuple(sorted({claim.placed.role for claim in claims})),
        tuple(state for state, holds in states.items() if holds),
    )


@lru_cache(maxsize=1 << 17)
def natural(name: str) -> tuple[str, str]:
    """A key by which `node-9` comes before `node-10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
