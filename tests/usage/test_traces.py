"""The benchmark's first grouping of the Google trace, through the engine."""

from tests.support.benchmarks import run_benchmark
from tests.support.needs import shared_path


def test_it_reclaims_more_than_both_common_predictors_within_its_rate():
    data = shared_path("data/google2011-usage").parent
    _, figures = run_benchmark("oversubscription", data, "--traces=google", "--seeds=1")
    ours = "Google 2011, tallyard, 1% (default)"
    reclaimed = {name: figure for name, figure in figures.items() if "reclaimed" in name}
    assert reclaimed.pop(f"{ours}: reclaimed, %") > max(reclaimed.values())
    assert figures[f"{ours}: violations, %"] <= 1.2
