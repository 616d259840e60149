import pytest

from tests.support.device_pool import DevicePool


@pytest.fixture
def pool():
    return DevicePool()
