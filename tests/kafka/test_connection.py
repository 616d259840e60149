import pytest
from aiokafka.errors import KafkaConnectionError

from tallyard.kafka.connection import Connection, KafkaUnavailable, retried


async def test_work_is_done_again_if_a_broker_went_away_meanwhile():
    tries = []

    async def work():
        tries.append(None)
        with Connection().explained():
            if len(tries) == 1:
                raise KafkaConnectionError("closed")
        return len(tries)

    assert await retried(work) == 2


async def test_a_kafka_that_cannot_be_reached_is_reported_at_once():
    tries = []

    async def work():
        tries.append(None)
        raise KafkaUnavailable("cannot reach Kafka")

    with pytest.raises(KafkaUnavailable):
        await retried(work)
    assert len(tries) == 1
