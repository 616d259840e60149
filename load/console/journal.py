"""A busy cluster's journal."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from itertools import count

from rigs.checkout import ROOT
from tallyard.formats.events import event_from
from tallyard.model.record import Record
from tallyard.simulation.closed_loop import ClosedLoop
from tallyard.simulation.synthetic import (
    DEVICES_PER_NODE,
    PPU,
    SIZE_WEIGHTS,
    SIZES,
    JsonEvent,
    ppu_claim,
    ppu_node,
)

START_MS = 1_772_352_000_000
STEP_MS = 120_000
STEPS = 180
MEAN_RUN_STEPS = 90
GUARANTEES = {"research/llm": 0.3, "research/vision": 0.15, "serving": 0.25, "ads": 0.1, "batch": 0}
WIRING = ROOT / "examples" / "ppu-16-topology.txt"


def busy_cluster(nodes: int, seed: int = 1) -> Iterator[Record]:
    """Six hours in which five roles' demand swings, and rises until claims have to wait."""
    chance, numbers, loop = random.Random(seed), count(1), ClosedLoop(release_after_ms=None)
    devices = nodes * DEVICES_PER_NODE
    asked: Counter[str] = Counter()
    ending: Counter[tuple[str, int]] = Counter()

    def claims(step: int) -> Iterator[JsonEvent]:
        for phase, (role, guaranteed) in enumerate(GUARANTEES.items()):
            swing = 1 + 0.4 * math.sin(step / 22 + phase * 1.7)
            wanted = devices * max(guaranteed, 0.16) * swing * min(1.15, 0.4 + step / 180)
            asked[role] -= ending.pop((role, step), 0)
            while asked[role] < wanted:
                [size] = chance.choices(SIZES, SIZE_WEIGHTS)
                steps = chance.randint(1, 2 * MEAN_RUN_STEPS)
                asked[role] += size
                ending[role, step + steps] += size
                name = f"{role.rpartition('/')[2]}-{next(numbers)}"
                yield ppu_claim(name, size, role) | {"run_ms": steps * STEP_MS}

    for step in range(STEPS):
        events = [*(_faults(nodes, step, chance) if step else _setting(nodes)), *claims(step)]
        time = START_MS + step * STEP_MS
        yield from loop.step("default", time, [event_from(event) for event in events])


def _setting(nodes: int) -> Iterator[JsonEvent]:
    yield {"type": "pool", "revocable_by_default": True, "grace_ms": STEP_MS}
    for role, part in GUARANTEES.items():
        if part:
            guarantee = {PPU: round(part * nodes * DEVICES_PER_NODE)}
            yield {"type": "role", "role": role, "guarantee": guarantee}
    topology = {PPU: {"text": WIRING.read_text()}}
    for number in range(1, nodes + 1):
        labels = {"rack": f"r{number // 32}", "zone": "ab"[number % 2]}
        yield ppu_node(number) | {"labels": labels, "topology": topology}


def _faults(nodes: int, step: int, chance: random.Random) -> Iterator[JsonEvent]:
    for _ in range(1 + nodes // 400 if step == STEPS - 20 else 0):
        failed = {"resource": PPU, "device": chance.randrange(DEVICES_PER_NODE), "healthy": False}
        yield {"type": "device_health", "node": f"node-{chance.randint(1, nodes)}", **failed}
        yield {"type": "node_drain", "node": f"node-{chance.randint(1, nodes)}"}
