from types import SimpleNamespace

import pytest

from load import kube_objects as k
from tests.support.bridge import CONTROLLERS, Site, install
from tests.support.control_plane import control_plane
from tests.support.kafka import Worker, new_connection


@pytest.fixture(scope="session")
def deployment(broker, tmp_path_factory):
    """One control plane and one worker for all the bridge's tests."""
    kafka = new_connection(broker.address)
    worker = Worker(kafka, tmp_path_factory.mktemp("bridge") / "worker.log", partitions=8)
    try:
        with control_plane(controllers=CONTROLLERS) as plane:
            token = install(plane)
            plane.create(k.device_class("ppu", f'device.driver == "{k.DRIVER}"'))
            worker.wait_ready()
            yield SimpleNamespace(plane=plane, token=token, kafka=kafka)
    finally:
        worker.kill()


@pytest.fixture
def site(deployment, tmp_path):
    opened = Site(deployment.plane, deployment.token, deployment.kafka, tmp_path)
    yield opened
    opened.close()
