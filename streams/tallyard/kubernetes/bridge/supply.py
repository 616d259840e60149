"""Keeps the pool's nodes, classes, slices and standing allocations as the cluster has them."""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from tallyard.kubernetes.bridge.backlog import Backlog
from tallyard.kubernetes.bridge.outbox import Outbox, Subject, is_from_a_bridge
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster
from tallyard.kubernetes.bridge.writes.resource_claims import reservations, same_devices
from tallyard.kubernetes.cluster import Object, dig, is_heartbeat, key_of, name_of
from tallyard.kubernetes.devices import cards
from tallyard.kubernetes.devices.claims import allocation_event
from tallyard.kubernetes.devices.slices import class_event, slice_event, taint_rules
from tallyard.kubernetes.index import Index
from tallyard.kubernetes.nodes import node_event
from tallyard.kubernetes.pods.membership import BUDGET, budget_event
from tallyard.kubernetes.pods.peers import BUDGET_PREFIX
from tallyard.kubernetes.storage.static import nodes_concerned
from tallyard.kubernetes.views import Untranslatable
from tallyard.ledger.ledger import Ledger
from tallyard.model.event import Event
from tallyard.model.events import NodeDown, NodeDrain, NodeUp
from tallyard.model.peers import Budget
from tallyard.model.structured import Allocation, DeviceAllocation, DeviceClass, DeviceSlice

log = logging.getLogger(__name__)

SupplyEvent = NodeUp | NodeDown | DeviceClass | DeviceSlice | DeviceAllocation | Budget

_KINDS = ("DeviceClass", "Node", "ResourceSlice", "ResourceClaim", BUDGET)


class Supply:
    def __init__(
        self, cluster: LiveCluster, ledger: Ledger, outbox: Outbox, backlog: Backlog
    ) -> None:
        self._cluster, self._ledger, self._outbox, self._backlog = cluster, ledger, outbox, backlog
        self._told: dict[Subject, Event] = {}
        """What the pool will have once our events have come."""
        self._slices: Index[str] = Index()
        cluster.listeners.append(self._notice)

    def begin(self) -> None:
        """Takes over what earlier bridges, or an import, have told the pool."""
        for event in self._inherited():
            self._told[_subject(event)] = replace(event, id=None, time=None)
            self._backlog.add(*_subject(event))

    def _inherited(self) -> Iterator[SupplyEvent]:
        inventory = self._ledger.inventory
        for node in self._ledger.nodes.values():
            if is_from_a_bridge(node.spec) or "pods" in node.spec.resources.amounts:
                yield node.spec
        yield from filter(is_from_a_bridge, inventory.classes.values())
        yield from filter(is_from_a_bridge, inventory.slices.values())
        yield from filter(is_from_a_bridge, self._ledger.groups.budgets.values())
        for name, allocation in inventory.standing.items():
            if "/" in name:
                yield DeviceAllocation(pool=self._ledger.pool, allocation=allocation)

    def overhear(self, event: SupplyEvent) -> None:
        """Another producer's event, or a late one of an earlier bridge. The cluster is right."""
        subject = _subject(event)
        if subject in self._told or is_from_a_bridge(event):
            self._told[subject] = replace(event, id=None, time=None)
            self._backlog.add(*subject)

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        if (kind == "DeviceTaintRule" and dig(before, "spec") != dig(after, "spec")) or (
            kind == "DeviceClass" and self._cluster.summary(taint_rules)
        ):
            for each in self._cluster.all("ResourceSlice"):
                self._backlog.add("ResourceSlice", name_of(each))
        if kind == "CSINode":
            self._backlog.add("Node", name_of(after or before or {}))
        if kind == "PersistentVolume":
            for node in nodes_concerned(before, after, self._cluster):
                self._backlog.add("Node", node)
        if kind == "StorageClass" and not (before and after):
            for each in self._cluster.all("Node"):
                self._backlog.add("Node", name_of(each))
        if kind not in _KINDS or is_heartbeat(before, after):
            return
        name = name_of(after or before or {})
        if kind == "Node":
            if any(dig(each, "status", "allocatable", cards.MEMORY) for each in (before, after)):
                self._backlog.add("ResourceSlice", cards.SLICE_PREFIX + name)
            for piece in self._slices[name]:
                self._backlog.add("ResourceSlice", piece)
        elif kind == "ResourceSlice":
            self._slices.move(name, _home(before), _home(after))
        self._backlog.add(kind, name)

    def compare(self, kind: str, name: str, leaving: str | None = None) -> None:
        """`leaving` is a claim that is about to be released."""
        subject, found = (kind, name), self._cluster.named(kind, name)
        node = name if kind == "Node" else dig(found, "spec", "nodeName")
        try:
            wanted = self._event(found, leaving) if found else None
            if kind == "ResourceSlice" and name.startswith(cards.SLICE_PREFIX):
                found = self._cluster.get("Node", node := name.removeprefix(cards.SLICE_PREFIX))
                wanted = (
                    cards.cards_of(node_event(found, self._cluster, self._ledger.pool))
                    if found
                    else None
                )
        except Untranslatable as error:
            log.warning("an object is left out of the pool: %s", error)
            wanted = None
        if wanted == self._told.get(subject):
            return
        concerned = [("Node", node)] if node else []
        if wanted is None:
            del self._told[subject]
            self._outbox.put(_gone(kind, name, self._ledger.pool), *concerned)
            return
        self._told[subject] = wanted
        self._outbox.put(wanted, *concerned)
        if kind == "Node" and name in self._ledger.nodes and self._ledger.nodes[name].drained:
            self._outbox.put(NodeDrain(pool=self._ledger.pool, node=name), *concerned)

    def _event(self, found: Object, leaving: str | None) -> SupplyEvent | None:
        pool, kind = self._ledger.pool, found["kind"]
        if kind == "Node":
            return node_event(found, self._cluster, pool)
        if kind == BUDGET:
            return budget_event(found, pool)
        if kind == "DeviceClass":
            return class_event(found, pool)
        if kind == "ResourceSlice":
            if not all(self._cluster.get("Node", node) for node in _home(found)):
                return None
            return slice_event(found, self._cluster, pool)
        if not dig(found, "status", "allocation") or self._is_held_by_a_claim(found, leaving):
            return None
        return allocation_event(found, pool)

    def _is_held_by_a_claim(self, found: Object, leaving: str | None) -> bool:
        """Devices that stand apart from a claim could not be had by revoking that claim."""
        for user in reservations(found):
            name = f"{key_of(found)[0]}/{user['name']}"
            claim = self._ledger.claims.get(name)
            if name == leaving or self._outbox.is_undecided(("Pod", name)):
                continue
            for allocation in claim.grant.allocations if claim and claim.grant else ():
                if allocation.name == name_of(found) and same_devices(allocation, found):
                    return True
        return False


def _home(piece: Object | None) -> list[str]:
    return [node] if (node := dig(piece, "spec", "nodeName")) else []


def _subject(event: SupplyEvent) -> Subject:
    if isinstance(event, NodeUp | NodeDown):
        return "Node", event.node
    if isinstance(event, Budget):
        return BUDGET, event.group.removeprefix(BUDGET_PREFIX)
    if isinstance(event, DeviceAllocation):
        return "ResourceClaim", event.allocation.name
    return "DeviceClass" if isinstance(event, DeviceClass) else "ResourceSlice", event.name


def _gone(kind: str, name: str, pool: str) -> SupplyEvent:
    if kind == "Node":
        return NodeDown(pool=pool, node=name)
    if kind == BUDGET:
        return Budget(pool=pool, group=BUDGET_PREFIX + name, gone=True)
    if kind == "ResourceClaim":
        return DeviceAllocation(pool=pool, allocation=Allocation(name=name), gone=True)
    return (DeviceClass if kind == "DeviceClass" else DeviceSlice)(pool=pool, name=name, gone=True)
