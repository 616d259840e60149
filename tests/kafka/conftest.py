import pytest

from tallyard.client import Client
from tallyard.kafka.topics import ensure_topics
from tests.kafka.helpers import PARTITIONS


@pytest.fixture
async def client(kafka):
    await ensure_topics(kafka, partitions=PARTITIONS)
    async with Client(kafka) as opened:
        yield opened


@pytest.fixture
def commands(client):
    return client.commands("default", from_start=True)
