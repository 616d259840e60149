"""The arithmetic of the `usage` estimator: integers only, in arrays of fixed size.

The horizon is cut into slots. At the end of each, a series notes its level (smoothed use) and its
scale (how far use has lately strayed). One horizon later the real peak is known, and its distance
from that level, in scales, is counted in a histogram that all nodes share. The prediction is the
level plus as many scales as all but the allowed part of those errors stayed within.
"""

from tallyard.compiling import Words, helper, kernel

WHOLE = 1 << 24
"""A node's capacity. Amounts are parts of it, so that no product overflows."""
MILLION = 1_000_000
SLOTS = 12

# A series' row. Then come three rings, with an entry for each slot of the last horizon.
SLOT, SLOT_PEAK, AGE, LEVEL, FAST, SLOW, BURST = range(7)
PAST_LEVEL, PAST_SCALE, PAST_PEAK = (7 + ring * SLOTS for ring in range(3))
ROW = 7 + 3 * SLOTS

# A resource's calibration. Then comes the histogram.
FADED, MARGIN, TOTAL, COUNTS = range(4)
BINS = 256
CALIBRATION = COUNTS + BINS

ONE_ERROR = 1 << 16
ONE_SCALE = 256
FIRST_MARGIN = 8 * ONE_SCALE
"""The least margin until there are errors enough to tell the rate asked for."""
MEMORY = 72
"""An error's weight falls to about a third in this many horizons."""
LEAST_SCALE = WHOLE // 512


@helper
def _edge(index: int) -> int:
    """A bin's upper edge, in 256ths of a scale: 32 bins to each doubling."""
    return ((32 + index % 32) << (index // 32 + 1)) - 64


@helper
def _scale(row: Words) -> int:
    return int(LEAST_SCALE + (row[FAST] + row[SLOW]) // 2 + row[BURST] // 8)


@helper
def _count(calibration: Words, error: int, rate: int) -> None:
    index = 0
    while index < BINS - 1 and _edge(index) < error:
        index += 1
    calibration[COUNTS + index] += ONE_ERROR
    calibration[TOTAL] += ONE_ERROR
    # Errors of one horizon overlap, so a horizon's worth is set aside for what is not yet seen.
    allowed = calibration[TOTAL] // 1000 * rate // (MILLION // 1000) - ONE_ERROR
    index, beyond = BINS - 1, 0
    while index > 0 and beyond + calibration[COUNTS + index] <= max(allowed, 0):
        beyond += calibration[COUNTS + index]
        index -= 1
    calibration[MARGIN] = _edge(index) if allowed > 0 else max(_edge(index), FIRST_MARGIN)


@helper
def _fade(calibration: Words, horizon: int) -> None:
    if horizon > calibration[FADED]:
        calibration[FADED], calibration[TOTAL] = horizon, 0
        for index in range(COUNTS, CALIBRATION):
            calibration[index] = calibration[index] * (MEMORY - 1) // MEMORY
            calibration[TOTAL] += calibration[index]


@helper
def _level_with(row: Words, peak: int) -> int:
    return int(row[LEVEL] + (peak - row[LEVEL]) // 3)


@helper
def _close_slot(row: Words, calibration: Words, rate: int) -> None:
    peak, place = row[SLOT_PEAK], row[AGE] % SLOTS
    for index in range(PAST_PEAK, ROW):
        row[index] = max(row[index], peak)
    if row[AGE] >= SLOTS:
        error = row[PAST_PEAK + place] - row[PAST_LEVEL + place]
        _count(calibration, error * ONE_SCALE // row[PAST_SCALE + place], rate)
    row[AGE] += 1
    strayed = peak - row[LEVEL]
    row[FAST] += (abs(strayed) - row[FAST]) // min(row[AGE], 12)
    row[SLOW] += (abs(strayed) - row[SLOW]) // min(row[AGE], 288)
    row[BURST] = max(strayed, row[BURST] - row[BURST] // 288)
    row[LEVEL] = _level_with(row, peak)
    row[PAST_LEVEL + place], row[PAST_SCALE + place] = row[LEVEL], _scale(row)
    row[PAST_PEAK + place] = 0


@kernel
def predict(row: Words, calibration: Words, slot: int, used: int, shift: int, rate: int) -> int:
    """Takes one sample, and returns the coming peak. `rate` is in millionths."""
    if row[SLOT] == 0:
        row[LEVEL] = used
    elif shift:
        row[LEVEL] = min(max(row[LEVEL] + shift, 0), WHOLE)
        row[SLOT_PEAK] = min(max(row[SLOT_PEAK] + shift, 0), WHOLE)
        for place in range(SLOTS):
            row[PAST_LEVEL + place] += shift
            row[PAST_PEAK + place] += shift
    row[SLOT_PEAK] = max(row[SLOT_PEAK], used)
    if slot >= row[SLOT]:
        _fade(calibration, slot // SLOTS)
        _close_slot(row, calibration, rate)
        row[SLOT], row[SLOT_PEAK] = slot + 1, 0
    margin = calibration[MARGIN] if calibration[TOTAL] else FIRST_MARGIN
    level = max(row[LEVEL], _level_with(row, row[SLOT_PEAK]))
    return int(level + _scale(row) * margin // ONE_SCALE)
