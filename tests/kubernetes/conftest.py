from contextlib import closing
from types import SimpleNamespace

import pytest

from rigs.kafka import new_connection
from rigs.kubernetes import objects as k
from rigs.worker import Worker
from tests.support.bridge import CONTROLLERS, Site, install
from tests.support.cases import Stage
from tests.support.control_plane import control_plane


@pytest.fixture(scope="session")
def served_kafka(broker, tmp_path_factory):
    """One worker for all the bridge's tests."""
    kafka = new_connection(broker.address)
    worker = Worker(kafka, tmp_path_factory.mktemp("bridge") / "worker.log", partitions=8)
    try:
        worker.wait_ready()
        yield kafka
    finally:
        worker.kill()


@pytest.fixture(scope="session")
def deployment(served_kafka):
    with control_plane(controllers=CONTROLLERS, later_features=True) as plane:
        token = install(plane)
        plane.create(k.device_class("ppu", f'device.driver == "{k.DRIVER}"'))
        yield SimpleNamespace(plane=plane, token=token, kafka=served_kafka)


@pytest.fixture
def site(deployment, tmp_path):
    opened = Site(deployment.plane, deployment.token, deployment.kafka, tmp_path)
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def stage(served_kafka, tmp_path_factory):
    """A cluster of its own, since a case starts with an empty one."""
    controllers = [*CONTROLLERS, "ephemeral-volume-controller"]
    with (
        control_plane(controllers=controllers, later_features=True) as plane,
        closing(Stage(plane, served_kafka, tmp_path_factory.mktemp("cases"))) as opened,
    ):
        yield opened
