"""Reading manifests as people and tools write them."""

import json
import subprocess

import pytest
import yaml

from rigs.checkout import TALLYARD
from rigs.kubernetes import objects as k
from tallyard.errors import TallyardError
from tallyard.kubernetes.importing import import_files

OBJECTS = [k.node("n", labels={"since": "2024-01-01"}), k.pod("a", {"cpu": "1e3"})]
BARE = [
    {key: found[key] for key in found if key not in ("kind", "apiVersion")} for found in OBJECTS
]
YAML = yaml.safe_dump_all(OBJECTS)
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def read(tmp_path):
    def run(content):
        path = tmp_path / "in.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return import_files([path])

    return run


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        f"# a comment\n---\n---\n{YAML}\n---\n",
        YAML.replace("'2024-01-01'", "2024-01-01").replace("annotations: {}", "annotations:"),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        yaml.safe_dump({"kind": "List", "items": OBJECTS}, default_flow_style=True),
        json.dumps({"kind": "List", "items": OBJECTS}, indent="\t"),
        "\n".join(map(json.dumps, OBJECTS)),
        "\n---\n".join(map(json.dumps, OBJECTS)),
        json.dumps(
            [{"kind": "NodeList", "items": BARE[:1]}, {"kind": "PodList", "items": BARE[1:]}]
        ),
    ],
    ids=range(10),
)
def test_every_form_reads_alike(read, content):
    node, claim = events = read(content)
    assert (node.labels, claim.resources.amounts["cpu"]) == ({"since": "2024-01-01"}, 1_000_000)
    assert events == read(json.dumps(OBJECTS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("kind: Pod\nmetadata:\n\tname: a", r"in.yaml:3: not YAML.*not tabs"),
        ('{"kind": "Pod",\n"metadata": ', r"in.yaml:2: not JSON"),
        ("NAME READY\nweb 1/1", "document 1 is not a Kubernetes object"),
        ("kind: List\nitems: [{}]", "item 1 is not a Kubernetes object"),
        ("kind: Pod\nmetadata: {}", "no `metadata.name`"),
        ("kind: Node\nmetadata: {name: n, labels: {v: 1.0}}", r"Node 'n'.*labels.*in quotes"),
        (json.dumps(k.pod("a", {"memory": "2GB"})), r"Pod 'default/a': 'memory': '2GB' is not"),
        (json.dumps(k.pod("a", {"nvidia.com/gpu": 0.5})), "whole numbers"),
        (
            "kind: Job\nmetadata: {name: j}\n"
            "spec: {parallelism: 9999999999, template: {spec: {containers: []}}}",
            "at most 150000",
        ),
        ("[" * 100_000, "nest"),
        ("- " * 300, "nest"),
        ('{"a":' * 100_000, "nested more than"),
        (LAUGHS, "aliases add more"),
        ("a: &a [*a]", "aliases add more"),
        ("a: !!python/object/apply:os.getcwd []", "not YAML"),
    ],
    ids=range(15),
)
def test_bad_input_gets_one_line_with_cause_and_place(read, content, message):
    with pytest.raises(TallyardError, match=message) as caught:
        read(content)
    assert "in.yaml" in str(caught.value) and "\n" not in str(caught.value)


def test_an_empty_file_gives_a_warning(read, caplog):
    assert read("") == []
    assert "in.yaml is empty" in caplog.text


def test_the_command_joins_files_and_standard_input_and_warns_apart(tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(OBJECTS[0]))
    command = [*TALLYARD, "import", "kubernetes", "-", str(tmp_path / "node.json"), "--pool", "p"]
    piped = yaml.safe_dump_all([OBJECTS[1], {"kind": "Service"}])
    run = subprocess.run(command, input=piped, capture_output=True, text=True, check=True)
    events = [json.loads(line) for line in run.stdout.splitlines()]
    assert [(event["type"], event["pool"]) for event in events] == [
        ("node_up", "p"),
        ("claim", "p"),
    ]
    assert "Service" in run.stderr
