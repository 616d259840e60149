"""A Node as a `node_up` event."""

import msgspec
from msgspec import field

from tallyard.kubernetes.amounts import as_quantities, read_amounts, renamed, rounded
from tallyard.kubernetes.annotations import TOPOLOGY, json_map, log
from tallyard.kubernetes.cluster import Cluster, Object
from tallyard.kubernetes.storage.static import static_limits
from tallyard.kubernetes.storage.volumes import volume_limits
from tallyard.kubernetes.views import Amount, Named, Untranslatable, View, checked, view
from tallyard.model.events import NodeUp
from tallyard.model.quantities import MAX_AMOUNT, UNIT
from tallyard.model.resources import Amounts, is_device_name
from tallyard.model.values import MAX_DEVICES, excerpt


class _Taint(View, frozen=True):
    key: str
    effect: str
    value: str = ""


class _Spec(View, frozen=True):
    unschedulable: bool = False
    taints: tuple[_Taint, ...] = ()


class _Status(View, frozen=True):
    capacity: dict[str, Amount] = field(default_factory=dict)
    allocatable: dict[str, Amount] | None = None


class _Node(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


_CORDON = _Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def node_event(found: Object, cluster: Cluster, pool: str = "default") -> NodeUp:
    """A cordon becomes its taint, since a pod can tolerate it. Raises Untranslatable."""
    node = view(found, _Node, "Node")
    name = node.metadata.name
    taints = node.spec.taints + node.spec.unschedulable * (_CORDON,)
    try:
        fields = {
            "pool": pool,
            "node": name,
            "resources": as_quantities(
                _within_limits(name, renamed(_amounts(node), cluster.counted))
            ),
            "labels": dict(sorted(node.metadata.labels.items())),
            "taints": msgspec.to_builtins(list(dict.fromkeys(taints))),
            "volume_limits": volume_limits(cluster.get("CSINode", name))
            | static_limits(name, node.metadata.labels, cluster),
        }
        plain = checked(NodeUp, fields)
    except ValueError as error:
        raise Untranslatable("Node", found, error) from None
    # A key without a slash names a DRA driver, and goes with that driver's slice.
    topology = {key: each for key, each in json_map(node.metadata, TOPOLOGY).items() if "/" in key}
    try:
        return checked(NodeUp, fields | {"topology": topology}) if topology else plain
    except ValueError as error:
        log.warning("Node %s: ignoring %s: %s", excerpt(name), TOPOLOGY, error)
        return plain


def too_many_to_number(found: Object) -> list[str]:
    """The node's device resources, if together they are past the limit of devices."""
    try:
        amounts = _amounts(view(found, _Node, "Node"))
    except ValueError as error:
        raise Untranslatable("Node", found, error) from None
    names = [name for name, amount in amounts.items() if amount and is_device_name(name)]
    return names if sum(amounts[name] for name in names) > MAX_DEVICES * UNIT else []


def _amounts(node: _Node) -> Amounts:
    status = node.status
    return rounded(
        read_amounts(status.capacity if status.allocatable is None else status.allocatable)
    )


def _within_limits(node: str, amounts: Amounts) -> Amounts:
    """Virtual nodes list vast amounts. Offering less than they do is safe."""
    kept, devices_left = {}, MAX_DEVICES * UNIT
    for name, amount in sorted(amounts.items()):
        kept[name] = min(amount, devices_left if is_device_name(name) else MAX_AMOUNT)
        devices_left -= kept[name] if is_device_name(name) else 0
        if kept[name] < amount:
            most = kept[name] // UNIT
            log.warning(
                "Node %s: using only %d of %s, which is the most that Tallyard can count",
                excerpt(node),
                most,
                excerpt(name),
            )
    return kept
