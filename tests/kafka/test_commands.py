"""`tallyard broker`, `worker`, `send` and `watch`, as a user runs them."""

import json
import os
import socket
import subprocess

import pytest

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from rigs.waiting import wait_for
from tallyard.client import Connection, TallyardError
from tallyard.kafka import local_broker
from tallyard.kafka.local_broker import BrokerMissing, LocalBroker, free_port
from tests.kafka.helpers import claim, node
from tests.support.kafka import run_tallyard


def test_a_file_goes_in_and_commands_come_out(kafka, start_worker, tmp_path):
    worker = start_worker()
    lines = [node(), [claim("a"), claim("bad", cpu=-1)], claim("\x1b[2J")]
    path = tmp_path / "events.jsonl"
    path.write_text("\r\n\r\n".join([*map(json.dumps, lines), "{oops"]), encoding="utf-16")
    sent = run_tallyard(kafka, "send", path, check=False)
    assert sent.returncode == 1
    assert "line 3: " in sent.stderr and "line 7: " in sent.stderr and "5 events" in sent.stderr
    wait_for(lambda: worker.metric("events_total") == 5)
    watched = run_tallyard(kafka, "watch", "--json", "--from-start", "--idle=0").stdout
    commands = [json.loads(line) for line in watched.splitlines()]
    assert [command["seq"] for command in commands] == [1, 2, 3, 4]
    assert {(command["type"], command.get("claim")) for command in commands} == {
        ("bind", "a"),
        ("bind", "\x1b[2J"),
        ("reject", "bad"),
        ("reject", None),
    }
    for_people = run_tallyard(kafka, "watch", "--from-start", "--idle=0").stdout
    assert "bind a on n1" in for_people and "\x1b" not in for_people
    assert worker.get("/health") and not worker.get("/table/") and not worker.get("/router/")
    assert worker.stop() == 0
    assert "Traceback" not in worker.log.read_text()


def test_send_takes_a_spread_array_and_warns_of_seconds(kafka):
    events = [node(time=1_790_000_000_000), claim("a", time=1_790_000_000)]
    said = run_tallyard(kafka, "send", "-", stdin=json.dumps(events, indent=2)).stderr
    assert said.splitlines() == [
        "standard input line 10: `time` 1790000000 looks like seconds; times are in milliseconds",
        "2 events sent",
    ]


def test_send_passes_on_each_line_of_a_pipe_as_it_comes(kafka, start_worker):
    command = [*TALLYARD, "send", "-", *flags(kafka)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as sending:
        worker = start_worker()
        print(json.dumps(node()), file=sending.stdin, flush=True)
        wait_for(lambda: worker.metric("events_total") == 1)
    assert sending.returncode == 0


@pytest.mark.parametrize("command", [["send", "-"], ["watch"], ["worker", "--web-port=0"]])
def test_with_no_broker_a_command_says_so_in_one_line(command):
    nowhere = Connection(f"127.0.0.1:{free_port()}")
    done = run_tallyard(nowhere, *command, stdin=json.dumps(node()), check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(
        f"tallyard: cannot reach Kafka at {nowhere.brokers}"
    )


@pytest.mark.parametrize("brokers", ["", "host:0", "host:99999", "kafka://me:secret@host:1", "a,"])
def test_a_malformed_address_is_refused_and_not_echoed(brokers):
    with pytest.raises(TallyardError, match="HOST:PORT") as refused:
        Connection(brokers)
    assert "secret" not in str(refused.value)


def test_a_free_port_is_not_given_out_again_before_its_server_starts():
    ports = [free_port() for _ in range(400)]
    assert len(set(ports)) == len(ports)
    socket.create_server(("127.0.0.1", ports[0])).close()


def test_the_broker_says_what_is_missing(monkeypatch, tmp_path):
    for name in ("JAVA_HOME", "KAFKA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(BrokerMissing, match="Java 17"):
        local_broker.find_java()
    with pytest.raises(BrokerMissing, match="install Maven, or set KAFKA_HOME"):
        local_broker.find_jars()
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    with pytest.raises(BrokerMissing, match="has no libs"):
        local_broker.find_jars()


def test_the_broker_runs_from_kafka_home_and_cleans_up(broker, tmp_path):
    (tmp_path / "libs").symlink_to(local_broker.find_jars())
    scratch, port = tmp_path / "a folder é", free_port()
    scratch.mkdir()
    env = os.environ | {"KAFKA_HOME": str(tmp_path), "TMPDIR": str(scratch)}
    command = [*TALLYARD, "broker", f"--port={port}"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "ready" in process.stdout.readline()
            with pytest.raises(TallyardError, match="cannot listen"):
                LocalBroker(tmp_path / "second", port).start()
            with pytest.raises(TallyardError, match="another broker is using"):
                LocalBroker(next(scratch.iterdir())).start()
        finally:
            process.terminate()
    assert process.returncode == 0 and not any(scratch.iterdir())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
