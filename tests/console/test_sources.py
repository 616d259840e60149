"""Where the rounds come from: files, sound or damaged, and the topics, whole or trimmed."""

import asyncio
import codecs
import json
import socket
import subprocess
import urllib.request

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import new_connection
from rigs.waiting import PATIENCE_SECONDS, wait_for
from tallyard.console import pulse
from tallyard.console.feed import Feed
from tallyard.kafka.archive import archive
from tallyard.kafka.journal import read_snapshots
from tallyard.kafka.reader import open_topic
from tests.console.serving import console_of
from tests.kafka.helpers import HOME, claim, eventually, never_time_out, node, produce, running

pytestmark = pytest.mark.xdist_group("console")


def test_the_command_reads_standard_input_prints_its_address_and_ends_cleanly(scene_file):
    command = [*TALLYARD, "console", "-", "--web-port=0"]
    with (
        scene_file.open() as journal,
        subprocess.Popen(command, stdin=journal, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            address = process.stdout.readline().removeprefix("console at ").strip()
            assert address.startswith("http://127.0.0.1:")
            status = f"{address}/api/status"
            wait_for(lambda: json.load(urllib.request.urlopen(status))["rounds_read"] == 9)
        finally:
            process.terminate()
        assert (process.wait(PATIENCE_SECONDS), process.stdout.read()) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["missing.jsonl"], "missing.jsonl"),
        (["events.jsonl"], "events.jsonl:1: "),
        (["events.jsonl", "--web-host=0.0.0.0"], "needs a token"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, arguments, says):
    monkeypatch.delenv("TALLYARD_WEB_TOKEN", raising=False)
    (tmp_path / "events.jsonl").write_text(json.dumps(node()))
    command = [*TALLYARD, "console", "--web-port=0", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert says in line


async def test_a_file_as_windows_saves_it_reads_the_same(scene_file, tmp_path):
    text = scene_file.read_text().replace("\n", "\r\n\r\n")
    (saved := tmp_path / "saved.txt").write_bytes(codecs.BOM_UTF16_LE + text.encode("utf-16-le"))
    async with console_of(scene_file) as clean, console_of(saved) as console:
        assert await console.get("nodes", pool="default") == await clean.get(
            "nodes", pool="default"
        )


async def test_rounds_before_the_damage_are_shown(scene_file, tmp_path):
    lines = scene_file.read_text().splitlines(keepends=True)
    for damaged, says in ((lines[3][:50], "cut.jsonl:4"), (lines[4], "round 4 is not in")):
        (cut := tmp_path / "cut.jsonl").write_text("".join(lines[:3]) + damaged)
        async with console_of(cut) as console:
            assert says in (await console.get("status"))["fault"]
            assert (await console.get("totals"))["round"] == 3


async def placed(console):
    status = await console.get("status")
    return status["pools"] and (await console.get("totals"))["placed"]


async def snapshots(kafka):
    async with open_topic(kafka, "snapshots") as topic:
        return len([each async for each in read_snapshots(topic, HOME)])


async def test_it_follows_topics_that_come_later_and_are_trimmed(kafka, tmp_path, monkeypatch):
    async with console_of(kafka=kafka) as console:
        assert "start `tallyard worker`" in (await console.get("status"))["fault"]
        assert await console.status_of("/health") == 200
        async with running(kafka, snapshot_every=1):
            await produce(kafka, "nodes", HOME, node(cpu=1000))
            count = 0
            while count < 3 or await snapshots(kafka) < 2:
                await produce(kafka, "claims", HOME, claim(f"c{count}"))
                count += 1

                async def is_shown(count=count):
                    return await placed(console) == count

                await eventually(is_shown)
        assert (await console.get("status"))["fault"] is None

    async def is_caught_up():
        return (await console.get("status"))["caught_up"]

    # While the past is held up, the present comes from the newest snapshot.
    reading, read = asyncio.Event(), Feed._read

    async def read_later(feed, journal, offsets, take):
        if take == feed._timeline.take:
            await reading.wait()
        await read(feed, journal, offsets, take)

    monkeypatch.setattr(Feed, "_read", read_later)
    async with console_of(kafka=kafka) as console:
        await eventually(is_shown)
        assert (await console.get("claim", name="c0"))["trimmed"]
        reading.set()
        await eventually(is_caught_up)
        assert not (await console.get("claim", name="c0"))["trimmed"]

    moved = tmp_path / "old.avro"
    assert await asyncio.to_thread(archive, kafka, moved)
    for files in ((), (moved,)):
        async with console_of(*files, kafka=kafka) as console:
            await eventually(is_caught_up)
            [span] = (await console.get("status"))["pools"]
            assert await placed(console) == count
            assert (await console.get("nodes", at=span["first"]["round"]))["pool"] == "default"
            if files:
                assert span["first"]["round"] == 1


async def test_brokers_that_hang_are_away_before_the_client_gives_up(monkeypatch):
    never_time_out(monkeypatch)
    monkeypatch.setattr(pulse, "PATIENCE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        watcher = pulse.Pulse(new_connection(f"127.0.0.1:{silent.getsockname()[1]}"))

        async def is_away():
            return watcher.away == "brokers"

        watching = asyncio.create_task(watcher.run())
        try:
            await eventually(is_away)
        finally:
            watching.cancel()
            await asyncio.wait([watching])
