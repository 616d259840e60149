from load import chaos
from tests.support.needs import shared_path


def test_every_kind_of_fault_loses_and_repeats_nothing(broker):
    """It runs a broker of its own, to restart; the fixture shows that this machine can."""
    assert chaos.run(chaos.FAULTS, referee=shared_path("conformance/follow")) == []


def test_the_checks_fail_without_fencing(broker):
    faults = ["zombie_with_decided_rounds"]
    problems = chaos.run(faults, workers=2, fencing=False, brokers=broker.address)
    assert any("offsets were journalled twice" in problem for problem in problems)
    assert any(problem.startswith("audit:") for problem in problems)
