import pytest

from tests.support.registry import SmallRegistry


@pytest.fixture
def server():
    with SmallRegistry() as registry:
        yield registry
