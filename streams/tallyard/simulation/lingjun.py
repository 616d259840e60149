"""The demo's cluster, labelled and tainted as a Lingjun node pool is, and its claims."""

from tallyard.shipped import shipped_folder
from tallyard.simulation.synthetic import PPU, JsonEvent, ppu_claim, ppu_node

NODES = 8
SWITCH, POINT_OF_DELIVERY = "alibabacloud.com/asw-id", "alibabacloud.com/point-of-delivery"
_TAINT = "node-role.alibabacloud.com/lingjun"


def cluster() -> list[JsonEvent]:
    wiring = (shipped_folder("examples") / "ppu-16-topology.txt").read_text("utf-8")
    nodes = [
        ppu_node(number)
        | {
            "node": f"lingjun-{number}",
            "topology": {PPU: {"text": wiring}},
            "taints": [{"key": _TAINT, "effect": "NoSchedule"}],
            "labels": {
                "aliyun.accelerator/xpu_type": "ppu",
                SWITCH: f"asw-{number % 2}",
                POINT_OF_DELIVERY: "pod-0",
            },
        }
        for number in range(NODES)
    ]
    roles: list[JsonEvent] = [
        {"type": "role", "role": "research", "weight": 2, "guarantee": {PPU: 64}},
        {"type": "role", "role": "serving", "guarantee": {PPU: 48}},
    ]
    return [*roles, *nodes]


def owners() -> list[JsonEvent]:
    gang = {"name": "pretrain", "size": 4, "gather": [SWITCH, POINT_OF_DELIVERY]}
    return [
        *(_claim(f"pretrain-{rank}", 16, "research", gang=gang, rdma=True) for rank in range(4)),
        _claim("chat", 8, "serving"),
        _claim("rerank", 4, "serving"),
        _claim("speech", 2, "serving"),
        _claim("embed", 1, "serving"),
    ]


def mistakes() -> list[JsonEvent]:
    return [_claim("three-cards", 3, "batch"), _claim("no-toleration", 1, "batch", tolerations=[])]


def borrowers() -> list[JsonEvent]:
    sizes = enumerate((8, 8, 8, 8, 4, 4, 2))
    return [_claim(f"sweep-{number}", size, "batch", tier="lent") for number, size in sizes]


def returning_owner() -> list[JsonEvent]:
    return [_claim("chat-large", 16, "serving")]


def _claim(name: str, devices: int, role: str, **fields: object) -> JsonEvent:
    tolerations = [{"key": _TAINT, "operator": "Exists", "effect": "NoSchedule"}]
    return ppu_claim(name, devices, role) | {"tolerations": tolerations, **fields}
