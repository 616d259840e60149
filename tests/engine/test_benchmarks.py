"""The benchmarks of a full pool still run, in small. No time is asserted."""

from tests.support.benchmarks import run_benchmark


def test_contention_gives_a_ratio_for_each_backlog():
    names = ("gangs", "dra", "frameworks")
    _, figures = run_benchmark("contention", *names, "--waiting=2", "--steps=8", "--limit=200")
    for name in names:
        small, large = (figures[f"{name}: {waiting} waiting / quiet"] for waiting in (2, 20))
        assert figures[f"{name}: 20 / 2 waiting"] == large / small


def test_a_run_past_its_limit_is_reported_and_gives_no_figure():
    printed, figures = run_benchmark("contention", "tree", "--waiting=1000000", "--limit=0.1")
    assert "did not finish" in printed and not any("tree" in name for name in figures)


def test_large_steps_are_taken_at_two_sizes():
    steps = ("gang", "frameworks", "role")
    _, figures = run_benchmark("large_steps", *steps, "--scale=0.01", "--runs=1", "--limit=200")
    assert {"gang: all releases, a round each, 20 / 2", "role: one event, 200 / 20"} < set(figures)
    assert "frameworks: all decline, 20 / 2" in figures
