"""Every command, with the mistakes that people make: one line, and a status that is not 0."""

import json
import os
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from rigs.checkout import ROOT, TALLYARD
from tallyard.cli import catalog
from tests.operations.conftest import Ran

COMMANDS = {" ".join(words): command for words, command in catalog.every_command().items()}
ARGUMENTS = {
    "simulate": "events",
    "import openb": "missing missing",
    "import dlrm": "missing",
    "import alibaba-dlrm": "missing",
    "import kubernetes": "objects",
    "worker": "--web-port=0",
    "node": "--state-dir=state --cgroup=off",
    "kubernetes": "--kubeconfig=kubeconfig",
    "console": "--web-port=0",
    "send": "events",
    "role set": "ml",
    "apply": "policy",
    "archive": "old.avro",
    "describe node": "n",
    "describe claim": "a",
    "explain": "a",
    "history": "a",
    "replay": "--set=placement=spread",
    "logs": "job",
    "cancel": "job",
    "extend": "job --to=1h",
    "sender add": "ada --role=ml",
    "sender remove": "ada",
    "drain": "n",
    "undrain": "n",
    "window book": "demo n --role=ml --for=1h",
    "window remove": "demo",
    "pool remove": "typo",
}
EVENTS = [
    {"type": "node_up", "node": "n", "resources": {"cpu": 2}},
    {"type": "claim", "claim": "a", "resources": {"cpu": 1}},
]


def having(key):
    return [name for name, command in COMMANDS.items() if key in catalog.options(command)]


def line_of(name, *more):
    program = ["--", "true"] if name == "run" else []
    return [*name.split(), *ARGUMENTS.get(name, "").split(), *more, *program]


@pytest.fixture(autouse=True)
def files(tallyard, closed_address):
    Path("events").write_text("".join(f"{json.dumps(event)}\n" for event in EVENTS))
    Path("journal").write_text(tallyard("simulate", "events", "--json").out)
    Path("policy").write_text((ROOT / "examples/policy.yaml").read_text())
    Path("objects").write_text('{"kind": "Node", "metadata": {"name": "n"}}')
    cluster = {"server": f"http://{closed_address}"}
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    Path("kubeconfig").write_text(json.dumps(config))


def in_a_process(arguments, stdout=subprocess.PIPE):
    """Only so does what Python prints at exit show."""
    done = subprocess.run(
        [*TALLYARD, *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120
    )
    return Ran(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize("name", having("brokers"))
def test_no_broker(tallyard, name, closed_address):
    is_service = name in ("worker", "node", "kubernetes", "console", "watch", "send")
    ran = in_a_process(line_of(name)) if is_service else tallyard(*line_of(name))
    assert closed_address in ran.mistake


@pytest.mark.parametrize("name", COMMANDS)
def test_a_misspelt_flag_or_key_and_a_missing_file_of_settings(tallyard, name):
    ran = tallyard(*line_of(name, "--verbos"))
    assert ran.status == 2 and "--verbose" in ran.mistake
    assert tallyard(*line_of(name, "--config=no")).mistake == "no: No such file or directory"
    table = name.replace(" ", ".")
    Path("s.toml").write_text(f"[{table}]\nverbos = true")
    assert tallyard(*line_of(name, "--config=s.toml")).mistake == (
        f"s.toml: {table}.verbos: there is no such setting; did you mean `verbose`?"
    )


READERS = [
    *(line_of(name, "--journal={}") for name in having("journal")),
    *([name, "{}"] for name in ("simulate", "send", "apply", "audit")),
    ["import", "openb", "{}", "{}"],
    ["import", "dlrm", "{}"],
    ["import", "kubernetes", "{}"],
    ["console", "{}", "--web-port=0"],
    ["kubernetes", "--kubeconfig={}"],
    ["worker", "--web-token-file={}"],
    ["watch", "--ca-file={}"],
    ["watch", "--sasl-user=u", "--sasl-password-file={}"],
]


@pytest.mark.parametrize("words", READERS, ids=" ".join)
def test_a_missing_file_and_a_directory(tallyard, words):
    Path("folder").mkdir()
    for name, said in (("gone\x1b\n", r"gone\x1b\n"), ("folder", "folder")):
        assert said in tallyard(*(word.format(name) for word in words)).mistake


PRINTERS = [
    *(line_of(name, "--journal=journal") for name in having("journal")),
    line_of("simulate"),
    line_of("simulate", "--json"),
    line_of("import kubernetes"),
    line_of("role set", "--dry-run"),
    line_of("node", "--print"),
    ["audit", "journal"],
    ["console", "journal", "--web-port=0"],
    ["doctor"],
    ["--help"],
]


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        yield pipe


@pytest.mark.parametrize("words", PRINTERS, ids=" ".join)
def test_a_closed_pipe(tallyard, words, closed_pipe):
    if words[0] in ("simulate", "console"):
        ran = in_a_process(words, closed_pipe)
    else:
        with redirect_stdout(closed_pipe):
            ran = tallyard(*words)
    assert ran.status == 141 and ran.mistake.startswith("the output was closed")


def test_usage_mistakes_name_the_remedy(tallyard):
    assert tallyard("simulate").mistake == "Missing argument 'file'; see `tallyard simulate --help`"
    assert tallyard("describe", "nod").mistake == "No such command 'nod'. Did you mean 'node'?"
    assert "'--web-port'" in tallyard("worker", "--web-port=70000").mistake
    assert "needs a token" in tallyard("worker", "--web-host=0.0.0.0").mistake
    bare = tallyard("describe")
    assert bare.status == 2 and "claim" in bare.out and not bare.err
