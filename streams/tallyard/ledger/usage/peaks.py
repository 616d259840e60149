"""The `usage` estimator: a peak for each node, with a margin calibrated on its past errors."""

import msgspec
import numpy as np

from tallyard.compiling import Words
from tallyard.ledger.usage import peak_kernel
from tallyard.ledger.usage.peak_kernel import CALIBRATION, MILLION, ROW, SLOTS, WHOLE
from tallyard.model.oversubscription import limit_of
from tallyard.oversubscription import Oversubscription, Sample

_PORTABLE = "<i8"


class _Saved(msgspec.Struct, array_like=True):
    horizon_ms: int
    calibrations: dict[str, bytes]
    series: dict[str, dict[str, tuple[int, bytes]]]


class PeakEstimator:
    def __init__(self, setting: Oversubscription) -> None:
        self._horizon_ms = setting.horizon_ms
        self._rate = limit_of(MILLION, setting.violation_rate)
        self._calibrations: dict[str, Words] = {}
        self._series: dict[str, dict[str, tuple[int, Words]]] = {}
        """By node and resource, the capacity that amounts are parts of, and the row."""

    def predict(self, sample: Sample) -> int:
        node, resource, time, capacity, _, used, shift = sample
        rows = self._series.setdefault(node, {})
        if resource not in rows or rows[resource][0] != capacity:
            rows[resource] = capacity, np.zeros(ROW, np.int64)
        if resource not in self._calibrations:
            self._calibrations[resource] = np.zeros(CALIBRATION, np.int64)
        peak = peak_kernel.predict(
            rows[resource][1],
            self._calibrations[resource],
            time * SLOTS // self._horizon_ms,
            used * WHOLE // capacity,
            max(shift * WHOLE // capacity, -WHOLE),
            self._rate,
        )
        return -(-peak * capacity // WHOLE)

    def forget(self, node: str) -> None:
        self._series.pop(node, None)

    def save(self) -> bytes:
        saved = _Saved(
            self._horizon_ms,
            {resource: _to_bytes(words) for resource, words in self._calibrations.items()},
            {
                node: {name: (capacity, _to_bytes(row)) for name, (capacity, row) in rows.items()}
                for node, rows in self._series.items()
            },
        )
        return msgspec.msgpack.encode(saved, order="sorted")

    def load(self, saved: bytes) -> None:
        state = msgspec.msgpack.decode(saved, type=_Saved)
        if state.horizon_ms == self._horizon_ms:
            self._calibrations = {name: _words(data) for name, data in state.calibrations.items()}
            self._series = {
                node: {name: (capacity, _words(row)) for name, (capacity, row) in rows.items()}
                for node, rows in state.series.items()
            }


def _to_bytes(words: Words) -> bytes:
    return words.astype(_PORTABLE, copy=False).tobytes()


def _words(data: bytes) -> Words:
    return np.frombuffer(data, _PORTABLE).astype(np.int64)
