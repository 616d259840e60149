import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import shared_path


def test_every_area_of_the_conformance_suite_passes():
    conform("--storms", "20")


@pytest.mark.parametrize("area", ["guarantees", "time", "senders"])
def test_the_scenarios_of_later_rules_pass(area):
    conform("--scenarios", shared_path("conformance/more"), area, "--storms", "0")


def conform(*arguments):
    done = subprocess.run(
        [sys.executable, shared_path("conformance/run"), *arguments],
        env=os.environ | {"TALLYARD": str(Path(sys.executable).with_name("tallyard"))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
