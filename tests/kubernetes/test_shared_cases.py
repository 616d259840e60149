"""The cases of ../shared/cases/kubernetes, which are written for Kubernetes 1.34."""

import pytest
import yaml

from rigs.kubernetes.control_plane import minor_version
from tests.support.needs import shared_path

pytestmark = pytest.mark.xdist_group("bridge")

CASES = sorted(shared_path("cases/kubernetes").glob("*.yaml"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_case_holds(stage, path):
    steps = list(yaml.safe_load_all(path.read_text()))
    if steps[0].get("alpha") and minor_version() != 34:
        pytest.skip("it uses the alpha API of Kubernetes 1.34")
    stage.play(*steps)
