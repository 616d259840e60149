"""What a test needs from outside the checkout. Missing, it skips the test; in CI, fails it."""

import os
import shutil

import pytest

from rigs.checkout import ROOT


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def shared_path(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        unavailable(f"needs ../shared/{relative}, which is not part of the repository")
    return path


def program(name):
    path = shutil.which(name)
    if path is None:
        unavailable(f"needs `{name}` on the PATH; .ci/run shows how to install it")
    return path
