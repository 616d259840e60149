from tallyard.formats.human import device_numbers, human_command
from tests.support.device_pool import DevicePool, request, wish
from tests.support.rounds import GPU, Pool


def test_a_bind_names_its_structured_devices():
    pool = DevicePool()
    pool.node("n", 2)
    assert "devices d0,d1" in human_command(pool.claim("c", wish("w", request("r", 2))))


def test_a_device_that_has_vanished_is_called_missing():
    pool = Pool()
    pool.node("n", {GPU: 2}, topology={GPU: {"names": ["a", "b"]}})
    pool.claim("c", {GPU: 2})
    pool.node("n", {GPU: 1}, topology={GPU: {"names": ["a"]}})
    assert device_numbers(pool.ledger.claims["c"].grant.devices) == "gpu 0 and 1 missing"
