from tests.support.benchmarks import run_benchmark
from tests.support.needs import program, shared_path


def test_every_kind_of_fault_loses_and_repeats_nothing(broker):
    """It runs a broker of its own, to restart; the fixture shows that this machine can."""
    program("prometheus")
    brief = ["--faults=7", "--broker-nodes=1", "--no-upgrade"]
    printed, _ = run_benchmark("chaos", *brief, "--referee", shared_path("conformance/follow"))
    assert "1 kill_broker" in printed and printed.endswith("passed\n")


def test_the_checks_fail_without_fencing(broker):
    program("prometheus")
    fault = ["--faults=1", "--only=zombie_with_decided_rounds", "--workers=2", "--no-fencing"]
    printed, _ = run_benchmark("chaos", *fault, "--brokers", broker.address, status=1)
    assert "offsets were journalled twice" in printed
    assert "FAILED: audit:" in printed
