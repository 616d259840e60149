import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tallyard.ledger.usage.peaks import PeakEstimator
from tallyard.model.quantities import MAX_AMOUNT
from tallyard.oversubscription import Oversubscription, Sample

STEP_MS, HORIZON, DAY, CAPACITY = 300_000, 12, 288, 1_000_000


def predictions(estimator, rows, first=0):
    return np.array(
        [
            [
                estimator.predict(Sample(f"n{n}", "cpu", step * STEP_MS, CAPACITY, CAPACITY, x, 0))
                for n, x in enumerate(column)
            ]
            for step, column in enumerate(rows.T.tolist(), first)
        ]
    ).T


def made_up_use(kind, nodes=12, days=10):
    dice, shape = np.random.default_rng(1), (nodes, days * DAY)
    daily = 50_000 * np.sin(np.arange(days * DAY) * 2 * np.pi / DAY)
    noise = {
        "smooth": dice.normal(0, 10_000, shape),
        "heavy tail": dice.lognormal(9, 1, shape),
        "daily": daily + dice.normal(0, 20_000, shape),
    }
    return np.clip(200_000 + noise[kind], 0, CAPACITY).astype(int)


@pytest.mark.parametrize("kind", ["smooth", "heavy tail", "daily"])
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_violations_come_near_the_rate_that_was_set(kind, rate):
    use = made_up_use(kind)
    peaks = predictions(PeakEstimator(Oversubscription(violation_rate=rate)), use)
    coming = sliding_window_view(use[:, 2 * DAY + 1 :], HORIZON, axis=1).max(axis=2)
    assert 0.5 * rate < (peaks[:, 2 * DAY : -HORIZON] < coming).mean() < 1.5 * rate


def test_it_is_more_cautious_before_it_has_errors_to_go_by():
    use = made_up_use("smooth", nodes=1)
    peaks = predictions(PeakEstimator(Oversubscription()), use)[0]
    assert peaks[6:24].mean() - use.mean() > 1.5 * (peaks[-DAY:].mean() - use.mean())


def test_state_is_bounded_and_restored_exactly():
    use, setting = made_up_use("daily", nodes=2, days=4), Oversubscription()
    first, second = PeakEstimator(setting), PeakEstimator(setting)
    predictions(first, use[:, :DAY])
    saved = first.save()
    second.load(saved)
    rest = use[:, DAY:]
    assert (predictions(first, rest, DAY) == predictions(second, rest, DAY)).all()
    assert first.save() == second.save()
    assert len(first.save()) == len(saved)
    first.forget("n0")
    assert len(first.save()) < len(saved)


def test_the_largest_amounts_do_not_overflow():
    estimator, half = PeakEstimator(Oversubscription()), MAX_AMOUNT // 2
    for step in range(50):
        peak = estimator.predict(Sample("n", "memory", step * STEP_MS, MAX_AMOUNT, half, half, 0))
        assert half <= peak < 1.1 * half
