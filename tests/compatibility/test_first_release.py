"""The first release's own programs, installed from its commit, against today's worker."""

import asyncio
import json
import subprocess
import sys

import pytest

from rigs.kafka import until_decided
from rigs.releases import NotInCheckout, first_release_environment
from rigs.waiting import wait_for
from tallyard.client import BlockingClient
from tallyard.model.record import ENGINE_VERSION
from tests.kafka.helpers import OTHER_POOL, claim, node
from tests.support.kafka import PATIENCE_SECONDS, flags, run_tallyard
from tests.support.needs import unavailable

CONSUMER = """
import asyncio, sys
from importlib.metadata import version
from tallyard.client import Client, Connection, Framework, LifeCycle, Steps

async def main():
    assert version("tallyard") == "0.1.0"
    async with Client(Connection(*sys.argv[1:])) as client:
        commands, life_cycle = await client.commands().open(), LifeCycle(client, Steps())

        async def until(kind, *events):
            await client.send(*events)
            async for command in commands:
                await life_cycle.handle(command)
                if type(command).__name__ == kind:
                    return command

        def claim(name, **fields):
            return {"type": "claim", "claim": name, "resources": {"cpu": 2}, **fields}

        await until("Pending", claim("a", prebind=True, tier="lent"))
        await until("Bind", {"type": "node_up", "node": "n", "resources": {"cpu": 2}})
        await until("Revoke", claim("b", priority=1, throttleable=True))
        await until("Bind", {"type": "release", "claim": "a"})
        await until("Reject", claim("b"))
        estimator = {"estimator": "fixed", "resources": {"cpu": 2}}
        await until("Bind", {"type": "pool", "oversubscription": estimator},
                    claim("c", tier="scavenged"))
        await until("Throttle", {"type": "usage", "node": "n", "claims": {"c": {"cpu": 2}}})
        await client.send({"type": "node_up", "node": "m", "resources": {"cpu": 2}})
        async with Framework(client, "f", ["ml"]):
            await until("Offer")
            await until("Rescind", claim("d", prebind=True))
            await until("Unreserve", {"type": "release", "claim": "d"})

asyncio.run(main())
"""
FIRST_TYPES = "prebind bind unreserve revoke throttle offer rescind pending reject"


@pytest.fixture(scope="session")
def first_release():
    try:
        return first_release_environment()
    except NotInCheckout as error:
        unavailable(str(error))


def test_its_client_and_watch_read_every_type_of_command(kafka, start_worker, first_release):
    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            env=first_release,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    start_worker()
    run("-c", CONSUMER, kafka.brokers, kafka.prefix)
    watch = ("watch", "--json", "--from-start", "--idle=1")
    printed = run("-m", "tallyard", *watch, *flags(kafka))
    assert {json.loads(line)["type"] for line in printed.splitlines()} == {*FIRST_TYPES.split()}
    assert printed == run_tallyard(kafka, *watch).stdout


def test_a_rolling_upgrade_loses_nothing_and_the_old_worker_leaves_new_data_alone(
    kafka, start_worker, first_release, tmp_path
):
    pools, names = ("default", OTHER_POOL), iter(range(100))

    def each_pool_binds():
        name = f"c{next(names)}"
        for pool in pools:
            usage = {"type": "usage", "pool": pool, "node": "n1", "claims": {name: {"cpu": 0.5}}}
            client.send(claim(name, pool=pool, throttleable=True), usage)
        binds = [next(commands) for _ in pools]
        assert {(bind.pool, bind.claim, bind.node) for bind in binds} == {
            (pool, name, "n1") for pool in pools
        }

    old = start_worker("--snapshot-every=1", env=first_release)
    assert old.metric('build_info{engine="1",version="0.1.0"}')
    with BlockingClient(kafka) as client:
        commands = client.commands(from_start=True, idle=PATIENCE_SECONDS)
        for pool in pools:
            setting = {"type": "pool", "pool": pool, "oversubscription": {"estimator": "usage"}}
            client.send(setting, node(cpu=100, pool=pool))
        each_pool_binds()
        client.send(*({"type": "release", "pool": pool, "claim": "c0"} for pool in pools))
        each_pool_binds()

        new = start_worker("--snapshot-every=1")
        wait_for(lambda: old.metric("partitions_ready") == new.metric("partitions_ready") == 1)
        each_pool_binds()

        # The old one is given the partition that the new one has had, and refuses it.
        new.kill()
        assert old.process.wait(PATIENCE_SECONDS) == 1
        assert "from a later version of Tallyard" in old.log.read_text().splitlines()[-1]
        start_worker("--snapshot-every=1")
        each_pool_binds()
        asyncio.run(until_decided(kafka))
    verdict = json.loads(run_tallyard(kafka, "audit", "--json").stdout)
    checks = {check["name"]: check for check in verdict["checks"]}
    assert {checks[name]["outcome"] for name in ("snapshots", "commands", "inputs")} == {"passed"}
    assert ("Tallyard 0.1.0" in checks["decisions"]["detail"]) == (ENGINE_VERSION > 1)

    run_tallyard(kafka, "export", "--engine=1", old_rounds := tmp_path / "old.jsonl")
    audit = [sys.executable, "-m", "tallyard", "audit", "--strict", "--json", old_rounds]
    by_old = json.loads(subprocess.check_output(audit, env=first_release))
    assert by_old["rounds"] >= 4
    run_tallyard(kafka, "audit", "--expect", by_old["head"])
