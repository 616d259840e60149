"""The benchmark's first grouping of the Google trace, through the engine."""

from load import oversubscription, usage_traces
from tests.support.needs import shared_path


def test_it_reclaims_more_than_both_common_predictors_within_its_rate():
    trace = usage_traces.google(shared_path("data/google2011-usage").parent)
    scores = oversubscription.measure(trace, seeds=[1], rates=[0.01])
    reclaimed, violations = scores.pop(oversubscription.DEFAULT)
    assert reclaimed > max(other for other, _ in scores.values())
    assert violations <= 1.2
