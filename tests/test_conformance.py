import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import shared_path


def test_every_area_of_the_conformance_suite_passes():
    done = subprocess.run(
        [sys.executable, shared_path("conformance/run"), "--storms", "20"],
        env=os.environ | {"TALLYARD": str(Path(sys.executable).with_name("tallyard"))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
