"""ACK's shared GPUs. A node lists the memory of all its cards, and a request must fit in one.

The cards become shared devices of a class of their own.
"""

from tallyard.kubernetes.cluster import Object
from tallyard.kubernetes.pod_view import Pod
from tallyard.model.commands import Grant
from tallyard.model.events import NodeUp
from tallyard.model.quantities import UNIT
from tallyard.model.structured import MAX_SLICE_DEVICES, Device, DeviceSlice

MEMORY = "aliyun.com/gpu-mem"
COUNT = "aliyun.com/gpu-count"
DRIVER = "shared-gpu.aliyun.com"
SLICE_PREFIX = f"{DRIVER}/"
"""No ResourceSlice has a slash in its name."""

_INDEX = "ALIYUN_COM_GPU_MEM_IDX"
_REQUEST = "card"


def cards_of(node: NodeUp) -> DeviceSlice | None:
    count, each = _layout(node)
    if not each:
        return None
    cards = tuple(
        Device(name=str(number), capacity={"memory": str(each)}, shared=True)
        for number in range(min(count, MAX_SLICE_DEVICES))
    )
    return DeviceSlice(
        pool=node.pool,
        name=SLICE_PREFIX + node.node,
        driver=DRIVER,
        device_pool=node.node,
        node=node.node,
        devices=cards,
        device_class=MEMORY,
    )


def card_claim(pod: Pod, thousandths: int) -> list[Object]:
    """The device claim of a pod that asks for so much memory. A bound pod names its card."""
    if not thousandths:
        return []
    name = f"{pod.claim_name}/gpu-mem"
    memory = [{"name": "memory", "amount": str(thousandths // UNIT)}]
    if not pod.spec.node_name:
        request = {"name": _REQUEST, "device_class": MEMORY, "capacity": memory}
        return [{"name": name, "requests": [request]}]
    index = pod.metadata.annotations.get(_INDEX, "")
    if not index.isdecimal() or len(index) > 3:
        return []
    card = {"driver": DRIVER, "device_pool": pod.spec.node_name, "device": str(int(index))}
    card_use = card | {"request": _REQUEST, "share": UNIT, "consumed": memory}
    return [{"name": name, "allocation": {"name": name, "devices": [card_use]}}]


def card_annotations(grant: Grant, node: NodeUp, now_ns: int) -> dict[str, str]:
    """What the device plug-in reads, to tell which pod and card a kubelet's request is for."""
    for allocation in grant.allocations:
        for device in allocation.devices:
            if device.driver == DRIVER:
                return {
                    _INDEX: device.device,
                    "ALIYUN_COM_GPU_MEM_POD": device.consumed[0].amount,
                    "ALIYUN_COM_GPU_MEM_DEV": str(_layout(node)[1]),
                    "ALIYUN_COM_GPU_MEM_ASSIGNED": "false",
                    "ALIYUN_COM_GPU_MEM_ASSUME_TIME": str(now_ns),
                }
    return {}


def _layout(node: NodeUp) -> tuple[int, int]:
    """How many cards, and the memory of each."""
    count, memory = (node.resources.amounts.get(name, 0) // UNIT for name in (COUNT, MEMORY))
    return count, memory // count if count else 0
