"""An estimator and a QoS controller from outside Tallyard. docs/plugins.md uses them."""

import json
from collections.abc import Iterator

from tallyard.oversubscription import Evict, NodeLoad, Oversubscription, Sample


class HighWater:
    """Predicts the highest use that a node has ever shown, plus `margin_percent`."""

    def __init__(self, setting: Oversubscription) -> None:
        margin = setting.options.get("margin_percent", "10")
        if not margin.isdecimal():
            # The pool event is rejected with these words.
            raise ValueError("options: margin_percent must be a whole number")
        self.percent = 100 + int(margin)
        self.peaks: dict[str, dict[str, int]] = {}

    def predict(self, sample: Sample) -> int:
        peaks = self.peaks.setdefault(sample.node, {})
        peaks[sample.resource] = max(peaks.get(sample.resource, 0), sample.used)
        return peaks[sample.resource] * self.percent // 100

    def forget(self, node: str) -> None:
        self.peaks.pop(node, None)

    def save(self) -> bytes:
        return json.dumps(self.peaks, sort_keys=True).encode()

    def load(self, saved: bytes) -> None:
        self.peaks = json.loads(saved)


class EvictNewest:
    """Never throttles: while CPU is short, each report costs the newest scavenged claim."""

    def __init__(self, setting: Oversubscription) -> None:
        self.percent = round(100 * setting.cpu_pressure)

    def correct(self, load: NodeLoad) -> Iterator[Evict]:
        used = load.system.get("cpu", 0) + sum(claim.used.get("cpu", 0) for claim in load.claims)
        scavengers = [claim for claim in load.claims if claim.scavenged]
        if scavengers and 100 * used > self.percent * load.capacity.get("cpu", 0):
            yield Evict(scavengers[-1].name)
