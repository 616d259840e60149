"""What a pod takes from its node, as kube-scheduler computes it."""

from collections.abc import Mapping

from tallyard.kubernetes.pod_view import Container, ContainerStatus, Pod, PodStatus
from tallyard.kubernetes.views import Amount
from tallyard.model.quantities import MAX_QUOTA, UNIT, parse_amount
from tallyard.model.resources import Amounts
from tallyard.model.values import excerpt

COUNTED = ".count"


def read_amounts(written: Mapping[str, Amount]) -> Amounts:
    """Raises ValueError."""
    amounts = {}
    for name, amount in written.items():
        try:
            amounts[name] = parse_amount(amount, MAX_QUOTA)
        except ValueError as error:
            raise ValueError(f"{excerpt(name)}: {error}") from None
    return amounts


def rounded(amounts: Amounts) -> Amounts:
    """kube-scheduler counts everything but CPU in whole units."""
    return {name: n if name == "cpu" else n + -n % UNIT for name, n in amounts.items()}


def renamed(amounts: Amounts, counted: frozenset[str]) -> Amounts:
    """With this suffix, a name is no longer that of a device resource."""
    return {name + COUNTED * (name in counted): amount for name, amount in amounts.items()}


def as_quantities(amounts: Amounts) -> dict[str, str]:
    return {name: f"{amount}m" for name, amount in amounts.items()}


def effective_requests(pod: Pod) -> Amounts:
    """Raises ValueError."""
    total: Amounts = {}
    peak: Amounts = {}
    for container in pod.spec.init_containers:
        with_sidecars = _sum(total, _requests(container, pod))
        peak = _most(peak, with_sidecars)
        if container.restart_policy == "Always":
            total = with_sidecars
    for container in pod.spec.containers:
        total = _sum(total, _requests(container, pod))
    total = _most(total, peak)
    for name, limit in read_amounts(pod.spec.resources.limits).items():
        if name.startswith("hugepages-") or (_is_pod_level(name) and name not in total):
            total[name] = limit
    requests = read_amounts(pod.spec.resources.requests)
    if requests:
        held = _while_resizing(requests, pod.status, pod)
        requests = {name: held.get(name, amount) for name, amount in requests.items()}
    total |= {name: amount for name, amount in requests.items() if _is_pod_level(name)}
    return rounded(_sum(total, read_amounts(pod.spec.overhead))) | {"pods": UNIT}


def _requests(container: Container, pod: Pod) -> Amounts:
    asked = read_amounts(container.resources.limits | container.resources.requests)
    for name, amount in asked.items():
        if "/" in name and "kubernetes.io/" not in name and amount % UNIT:
            raise ValueError(f"{excerpt(name)}: Kubernetes takes whole numbers of this resource")
    is_sidecar = container.restart_policy == "Always"
    statuses = pod.status.container_statuses + is_sidecar * pod.status.init_container_statuses
    status = next((each for each in statuses if each.name == container.name), None)
    return asked if status is None else _while_resizing(asked, status, pod)


def _while_resizing(asked: Amounts, status: ContainerStatus | PodStatus, pod: Pod) -> Amounts:
    """A container, or a pod with requests of its own, holds the larger of its old and new sizes."""
    if status.resources is None:
        return asked
    held = _most(read_amounts(status.resources.requests), read_amounts(status.allocated_resources))
    reasons = [each.reason for each in pod.status.conditions if each.type == "PodResizePending"]
    return held if "Infeasible" in reasons else _most(asked, held)


def _is_pod_level(name: str) -> bool:
    return name in ("cpu", "memory") or name.startswith("hugepages-")


def _sum(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: one.get(name, 0) + amount for name, amount in other.items()}


def _most(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: max(one.get(name, 0), amount) for name, amount in other.items()}
