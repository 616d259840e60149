"""The lending benchmark still runs on both releases, in small."""

from rigs.releases import NotInCheckout, first_release_environment
from tests.support.benchmarks import run_benchmark
from tests.support.needs import unavailable


def test_no_choice_of_victims_loses_less_than_the_brute_force_least():
    try:
        first_release_environment()
    except NotInCheckout as error:
        unavailable(str(error))
    printed, figures = run_benchmark("lending", "no-data", "small", "--pools=20")
    assert "first release" in printed
    assert figures["small: work lost / the least, all pools together"] >= 1
