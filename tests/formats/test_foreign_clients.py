"""Follows docs/producers-and-consumers.md, on a real broker and worker."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from rigs.checkout import ROOT
from rigs.waiting import PATIENCE_SECONDS, wait_for
from tests.support.kafka import run_tallyard
from tests.support.needs import program

PAGE = (ROOT / "docs/producers-and-consumers.md").read_text()


def example(heading):
    language, code = re.search(rf"## {heading}\n.*?```(\w+)\n(.*?)```", PAGE, re.DOTALL).groups()
    assert "import tallyard" not in code
    return ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]


@pytest.fixture
def shell(kafka):
    program("kcat")
    return {"cwd": ROOT, "env": os.environ | {"BROKERS": kafka.brokers, "PREFIX": kafka.prefix}}


@contextmanager
def consuming(heading, shell, output):
    """Yields a function that waits for so many binds, and gives them by claim."""

    def binds(count):
        assert process.poll() is None, "the consumer has ended"
        commands = map(json.loads, output.read_text().split("\n")[:-1])
        found = {command["claim"]: command for command in commands if command["type"] == "bind"}
        return len(found) >= count and found

    with (
        output.open("w") as file,
        subprocess.Popen(example(heading), stdout=file, **shell) as process,
    ):
        try:
            yield lambda count: wait_for(lambda: binds(count), f"{count} binds")
        finally:
            process.kill()


def test_kcat_and_confluent_kafka(start_worker, shell, tmp_path):
    start_worker()
    for heading in ("Produce JSON", "Produce Avro"):
        subprocess.run(example(heading), check=True, timeout=PATIENCE_SECONDS, **shell)
    with consuming("Consume commands", shell, tmp_path / "commands") as wait_for_binds:
        binds = wait_for_binds(2)
    assert len(binds["from-kcat"]["devices"]["nvidia.com/gpu"]) == 2
    assert (binds["from-avro"]["node"], binds["from-avro"]["resources"]) == ("n1", {"cpu": 0.5})


def test_a_registry_in_both_directions_and_an_outage(kafka, start_worker, server, shell, tmp_path):
    shell["env"]["TALLYARD_SCHEMA_REGISTRY"] = server.url
    start_worker("--schema-registry", server.url)
    server.failing = True
    subprocess.run(example("Produce JSON"), check=True, timeout=PATIENCE_SECONDS, **shell)
    wait_for(lambda: server.requests, "the worker to try the registry")
    server.failing = False

    with consuming("With a Schema Registry", shell, tmp_path / "commands") as wait_for_binds:
        binds = wait_for_binds(2)
    assert (binds["from-kcat"]["node"], binds["from-registry"]["resources"]) == ("n1", {"cpu": 1})
    run_tallyard(kafka, "audit", env=shell["env"])
