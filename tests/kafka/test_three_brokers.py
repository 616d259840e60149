"""One `tallyard broker --nodes 3`, of which a node is frozen."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest
from aiokafka.admin import NewTopic

from rigs.checkout import TALLYARD
from rigs.kafka import new_connection
from tallyard.client import Client
from tallyard.kafka.local_broker import free_port
from tallyard.kafka.network.transport import network_of
from tallyard.kafka.topics import (
    admin_client,
    ensure_topics,
    existing_topics,
    plain_client,
    settings_for,
)
from tests.kafka.helpers import (
    HOME,
    OTHER_POOL,
    assert_sound,
    brief,
    claim,
    eventually,
    findings,
    never_time_out,
    node,
    running,
    sample,
    take,
)

pytestmark = pytest.mark.xdist_group("three_brokers")

POOLS = ("default", OTHER_POOL)


@pytest.fixture(scope="module")
def nodes(broker):
    """By id, the process id and address of each."""
    command = [*TALLYARD, "broker", "--nodes=3", f"--port={free_port(in_a_row=3)}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = "".join(process.stdout.readline() for _ in range(4))
            assert "ready" in printed
            found = re.findall(r"node (\d) is process (\d+), on (\S+)", printed)
            yield {int(number): (int(pid), address) for number, pid, address in found}
        finally:
            process.terminate()


@pytest.fixture
def kafka(nodes):
    return new_connection(",".join(address for _, address in nodes.values()))


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def test_doctor_checks_replicas_and_the_timestamp_type(kafka):
    await ensure_topics(kafka, ["journal"], partitions=1)
    assert await findings(kafka, "topics") == []
    kafka = new_connection(kafka.brokers)
    careless = {"min.insync.replicas": "1", "message.timestamp.type": "CreateTime"}
    async with admin_client(kafka) as admin:
        await admin.create_topics(
            [
                NewTopic(kafka.topic("nodes"), 1, 2, None, settings_for("nodes", 2)),
                NewTopic(kafka.topic("claims"), 1, 3, None, settings_for("claims", 3) | careless),
            ]
        )
    await ensure_topics(kafka)
    said = "\n".join(await findings(kafka, "topics"))
    assert f"{kafka.topic('nodes')}: only 2 of 3 brokers keep a replica" in said
    assert f"--topic {kafka.topic('claims')} --add-config min.insync.replicas=2" in said
    assert "--add-config message.timestamp.type=LogAppendTime" in said


async def test_with_a_broker_frozen_commands_resume_clients_start_and_topics_get_three_replicas(
    kafka, nodes, monkeypatch
):
    never_time_out(monkeypatch)

    async def leaders():
        topics = (await existing_topics(kafka)).values()
        return {one.leader for topic in topics for one in topic.partitions}

    async def has_new_leaders():
        await asyncio.sleep(0.3)
        return await leaders() <= nodes.keys() - {victim}

    async def answered(name):
        """By a new client, which is given the frozen broker first."""
        async with Client(replace(kafka, brokers=f"{nodes[victim][1]},{kafka.brokers}")) as new:
            commands = await new.commands(pool := POOLS[len(name) % 2]).open()
            await new.send(claim(name, pool=pool))
            return await take((one async for one in commands if one.claim == name), 1)

    async with (
        running(kafka, session_timeout_ms=6000) as worker,
        Client(kafka) as client,
        plain_client(kafka) as admin,
    ):
        commands = await client.commands().open()
        await client.send(*(node(cpu=100, pool=pool) for pool in POOLS), claim("before"))
        await take(commands, 1)
        victim = (await existing_topics(kafka))["journal"].partitions[HOME].leader
        cluster = network_of(admin).cluster
        cluster.controller = cluster.broker_metadata(victim)  # Kafka names one at random.
        with frozen(nodes[victim][0]):
            sending = asyncio.create_task(client.send(*(claim("a", pool=pool) for pool in POOLS)))
            starts = asyncio.gather(*(answered("x" * length) for length in range(1, 7)))
            creating = asyncio.create_task(admin.create_topics([NewTopic("another", 1, 3)]))
            await eventually(has_new_leaders)
            answers = await take((one async for one in commands if one.claim == "a"), 2)
            assert brief(answers) == [("bind", "a")] * 2
            await asyncio.gather(sending, starts)
            assert (await creating).topic_errors == [("another", 0, None)]

            fresh = new_connection(kafka.brokers)
            await ensure_topics(fresh, partitions=1)
            topics = (await existing_topics(fresh)).values()
            assert {len(topic.partitions[0].replicas) for topic in topics} == {3}
            assert "a replica that is out of step" in str(await findings(fresh, "topics"))
            assert sample(worker, "doubts_total") == 0
    await assert_sound(kafka)
