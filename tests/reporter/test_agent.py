"""The agent on real Kafka, with real processes."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from rigs.waiting import PATIENCE_SECONDS
from tallyard.client import Client
from tallyard.kafka.topics import delete_before
from tallyard.model.events import DeviceHealth, NodeUp, Release, Usage
from tallyard.reporter.agent import AgentSettings, run_agent
from tallyard.reporter.machine import Machine, parse_resources
from tests.kafka.helpers import HOME, claim, eventually, journal, messages, release, running, tag
from tests.reporter.helpers import (
    SPIN,
    Tool,
    cores_used,
    is_alive,
    shell,
    until_it_uses,
    written,
)
from tests.support.rounds import GPU

WAIT = 'echo $$ >> "$0"; while [ ! -e "$0.end" ]; do sleep 0.05; done'


class Cluster:
    def __init__(self, client, state_dir):
        self.send, self._kafka, self.state_dir = client.send, client.kafka, state_dir
        self._commands, self.seen = client.commands("default", from_start=True), []

    async def expect(self, kind, claim):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                self.seen.append(command := await anext(self._commands))
                if (tag(command), getattr(command, "claim", None)) == (kind, claim):
                    return command

    async def events(self, kind, **fields):
        found = (event for record in await journal(self._kafka) for event in record.events)
        alike = (event for event in found if type(event) is kind)
        return [e for e in alike if all(getattr(e, k) == v for k, v in fields.items())]

    async def heard(self, kind, **fields):
        return await eventually(lambda: self.events(kind, **fields))

    @asynccontextmanager
    async def agent(self, run=True):
        machine = Machine("n1", "default", self.state_dir, parse_resources("cpus:4"))
        settings = AgentSettings(self.state_dir, 0.2, run, "off", claims_only=True)
        task = asyncio.create_task(run_agent(self._kafka, machine, settings))
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


@pytest.fixture
async def cluster(kafka, state_dir):
    async with running(kafka), Client(kafka) as client:
        yield Cluster(client, state_dir)


def job(name, path, script=WAIT, cpu=1, **fields):
    return claim(name, cpu, command=shell(script, path), **fields)


async def test_each_way_that_a_run_ends(cluster, tmp_path, monkeypatch):
    tool = Tool(tmp_path, monkeypatch, "nvidia-smi", 2, "")
    done, gone, card = tmp_path / "done", tmp_path / "gone", tmp_path / "card"
    on_card = job("card", card, 'echo $CUDA_VISIBLE_DEVICES > "$0"; exec sleep 300')
    async with cluster.agent():
        await cluster.send(
            job("done", done, prebind=True),
            job("gone", gone),
            on_card | {"resources": {GPU: 1}},
            claim("typo", command=["no-such-program"]),
        )
        assert "'no-such-program' is not" in (await cluster.expect("unreserve", "typo")).detail
        await cluster.send(release("typo"))

        await written(done)
        done.with_suffix(".end").touch()
        await cluster.heard(Release, claim="done")

        pid = await written(gone)
        await cluster.send(release("gone"))
        await eventually(lambda: not is_alive(pid))

        device = int((await written(card)).removeprefix("GPU-n"))
        tool.show(*(f"{n}, GPU-n{n}, {int(n == device)}" for n in range(2)))
        assert (await cluster.expect("revoke", "card")).reason == "device_failed"
        await cluster.heard(Release, claim="card")
    assert len(await cluster.events(Release, claim="gone")) == 1
    assert {e.device for e in await cluster.events(DeviceHealth, healthy=False)} == {device}


async def test_a_card_lost_between_two_agents_has_its_claim_revoked(cluster, tmp_path, monkeypatch):
    tool = Tool(tmp_path, monkeypatch, "nvidia-smi", 2, "")
    async with cluster.agent(run=False):
        await cluster.send(claim("a") | {"resources": {GPU: 1}})
        [held] = (await cluster.expect("bind", "a")).devices[GPU]
    tool.show(f"0, GPU-n{1 - held}, 0")
    async with cluster.agent(run=False):
        assert (await cluster.expect("revoke", "a")).reason == "device_failed"


async def test_a_broken_tool_at_the_start_does_not_shrink_the_node(
    cluster, tmp_path, monkeypatch, caplog
):
    tool = Tool(tmp_path, monkeypatch, "nvidia-smi", 2, "")
    tool.fault.write_text("echo 'Driver/library version mismatch'; exit 18")
    async with cluster.agent(run=False):
        await cluster.heard(Usage)
        assert "version mismatch" in caplog.text and not await cluster.events(NodeUp)
        tool.fault.write_text("")
        assert (await cluster.heard(NodeUp))[0].resources.to_json()[GPU] == 2


async def test_without_run_it_only_reports(cluster, tmp_path):
    async with cluster.agent(run=False):
        await cluster.send(job("a", tmp_path / "a"))
        await cluster.expect("bind", "a")
        reports = len(await cluster.events(Usage))

        async def reported_since():
            return len(await cluster.events(Usage)) > reports + 2

        await eventually(reported_since)
    assert not (tmp_path / "a").exists()


async def test_a_restart_catches_up_and_starts_nothing_twice(cluster, tmp_path):
    stays, ends, late, withdrawn = (tmp_path / name for name in "abcd")
    async with cluster.agent():
        await cluster.send(job("stays", stays), job("ends", ends))
        pids = await written(stays), await written(ends)
    ends.with_suffix(".end").touch()
    await cluster.send(job("withdrawn", withdrawn), job("late", late))
    await cluster.expect("bind", "late")
    await cluster.send(release("withdrawn"))
    async with cluster.agent():
        await written(late)
        await cluster.heard(Release, claim="ends")
        assert is_alive(pids[0])
    await cluster.send(job("revoked", withdrawn))
    await cluster.expect("bind", "revoked")
    await cluster.send({"type": "node_drain", "node": "n1", "evict": True})
    await cluster.expect("revoke", "revoked")
    await cluster.send(claim("waits"))
    async with cluster.agent():
        for name in ("stays", "late", "revoked"):
            await cluster.heard(Release, claim=name)
    assert (stays.read_text(), ends.read_text()) == pids and not is_alive(pids[0])
    assert not withdrawn.exists()
    commands = [command for record in await journal(cluster._kafka) for command in record.commands]
    assert [tag(c) for c in commands if c.claim == "waits"] == ["pending"], "the drain must stay"


async def test_a_node_that_was_given_up_kills_its_runs_and_spares_their_names(cluster, tmp_path):
    async with cluster.agent():
        await cluster.send(job("a", tmp_path / "a"))
        pid = await written(tmp_path / "a")
    await cluster.send({"type": "pool", "node_timeout_ms": 200})
    assert (await cluster.expect("revoke", "a")).reason == "node_lost"
    await cluster.send({"type": "pool", "node_timeout_ms": 0}, job("a", tmp_path / "again"))
    await cluster.expect("pending", "a")
    async with cluster.agent():
        again = await written(tmp_path / "again")
        assert not is_alive(pid)
        await eventually(lambda: len(list(cluster.state_dir.glob("*/runs/*.json"))) == 1)
        assert is_alive(again)
    assert await cluster.events(Release) == []


async def test_a_member_whose_peers_node_was_lost_is_released(cluster, tmp_path):
    gang, peer = (
        {"name": "g", "size": 2},
        {"type": "node_up", "node": "n2", "resources": {"fpga": 1}},
    )
    async with cluster.agent():
        await cluster.send({"type": "pool", "grace_ms": 300}, peer)
        await cluster.send(job("a", tmp_path / "a", gang=gang))
        await cluster.send(claim("b", gang=gang) | {"resources": {"fpga": 1}})
        pid = await written(tmp_path / "a")
        await cluster.send({"type": "node_down", "node": "n2"})
        await cluster.heard(Release, claim="a")
    assert not is_alive(pid)


async def test_a_restart_leaves_a_card_that_an_operator_marked_bad(cluster, tmp_path, monkeypatch):
    tool = Tool(tmp_path, monkeypatch, "nvidia-smi", 2, "")
    tool.show("0, GPU-n0, 1", "1, GPU-n1, 1")
    async with cluster.agent(run=False):
        await cluster.heard(DeviceHealth, device=1)
    mark = {"type": "device_health", "node": "n1", "resource": GPU, "device": 0, "healthy": False}
    await cluster.send(mark)
    tool.show("0, GPU-n0, 0", "1, GPU-n1, 0")
    async with cluster.agent(run=False):
        await cluster.heard(DeviceHealth, device=1, healthy=True)
        await cluster.send(*(claim(name) | {"resources": {GPU: 1}} for name in "ab"))
        assert (await cluster.expect("bind", "a")).devices == {GPU: (1,)}
        await cluster.expect("pending", "b")
        await cluster.send(mark | {"healthy": True})
        await cluster.expect("bind", "b")


async def test_it_goes_on_past_commands_that_have_expired(cluster, kafka, tmp_path, caplog):
    async with cluster.agent():
        await cluster.send(job("a", tmp_path / "a"))
        await written(tmp_path / "a")
        await eventually(lambda: next(cluster.state_dir.glob("*/commands-seq")).read_text() != "0")
    await cluster.send(claim("missed"), job("b", tmp_path / "b"))
    await cluster.expect("bind", "b")
    await delete_before(kafka, "commands", HOME, (await messages(kafka, "commands"))[-1].offset)
    async with cluster.agent():
        await written(tmp_path / "b")
    assert "have expired" in caplog.text


SCAVENGER = """
import contextlib, os, sys, time
with contextlib.suppress(PermissionError):  # Else the other tests would leave it no CPU at all.
    os.setpriority(os.PRIO_PROCESS, 0, 0)
print(os.getpid(), file=open(sys.argv[1], "a"), flush=True)
while True:
    began, busy_until = time.monotonic(), time.process_time() + 0.01
    while time.process_time() < busy_until:
        pass
    time.sleep(max(0, began + 0.1 - time.monotonic()))
"""


async def test_a_scavenger_gets_idle_cpu_and_is_throttled_when_the_owner_wakes(
    cluster, kafka, tmp_path
):
    """The amounts are small, so that a machine busy with other tests still has them to give."""
    owner, scavenger = tmp_path / "owner", tmp_path / "scavenger"
    setting = {"estimator": "usage", "from": "all", "horizon_ms": 2000, "cpu_pressure": 0.16}
    await cluster.send({"type": "pool", "oversubscription": setting | {"calm_ms": 1000}})
    command = [*TALLYARD, "node", *flags(kafka), "--name=n1", "--run", "--resources=cpus:1"]
    command += ["--interval=0.5", "--claims-only", "--cgroup=off", "--state-dir", cluster.state_dir]
    agent = subprocess.Popen(command)
    try:
        wakes = f'echo $$ >> "$0"; until [ -e "$0.wake" ]; do sleep 0.5; done; {SPIN}'
        await cluster.send(job("owner", owner, wakes))
        spare_time = [sys.executable, "-c", SCAVENGER, str(scavenger)]
        await cluster.send(claim("scavenger", 0.5, tier="scavenged", command=spare_time))
        assert (await cluster.expect("bind", "scavenger")).scavenged.to_json() == {"cpu": 0.5}
        pid = await written(scavenger)
        await until_it_uses(pid, 0.07)

        agent.kill()
        agent.wait()
        agent = subprocess.Popen(command)
        owner.with_suffix(".wake").touch()

        async def is_held_back():
            return await cores_used(pid, 1.5) < 0.02

        assert (await cluster.expect("throttle", "scavenger")).resources
        await eventually(is_held_back)
        await until_it_uses(owner.read_text(), 0.1)

        await cluster.send(release("owner"))
        await until_it_uses(pid, 0.07)
        assert scavenger.read_text() == pid
        assert "revoke" not in map(tag, cluster.seen)
        agent.terminate()
        assert await asyncio.to_thread(agent.wait) == 0 and is_alive(pid)
    finally:
        agent.kill()
        agent.wait()
    assert len(await cluster.events(NodeUp)) >= 2
