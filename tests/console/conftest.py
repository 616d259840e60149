import pytest

from tests.console import scene


@pytest.fixture(scope="session")
def scene_file(tmp_path_factory):
    return scene.write(tmp_path_factory.mktemp("console"))
