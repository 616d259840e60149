"""Tallyard's answers to scheduling cases, through `import kubernetes` and `simulate`."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from typer.testing import CliRunner

from rigs.checkout import TALLYARD
from tallyard.cli.import_ import app as import_command

ANY_COUNT = {"type": "pool", "device_counts": {}}
"""kube-scheduler takes any number of PPUs, which Tallyard by default does not."""


@dataclass
class Answer:
    first: dict | None = None
    """The command that the pod gets when every node is open to it."""
    binds: dict = field(default_factory=dict)
    """By node, its `bind` when only that node is."""
    rejects: list = field(default_factory=list)

    @property
    def feasible(self):
        return sorted(self.binds) if self.first["type"] == "bind" else []


def of_kind(case, kind):
    return [found for found in case["objects"] if found["kind"] == kind]


def claim_name(pod):
    return f"{pod['metadata'].get('namespace', 'default')}/{pod['metadata']['name']}"


def imported(objects):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "objects.json"
        path.write_text(json.dumps({"kind": "List", "items": objects}))
        result = CliRunner().invoke(
            import_command, ["kubernetes", str(path)], catch_exceptions=False
        )
    return [json.loads(line) for line in result.stdout.splitlines()]


def answers(cases):
    """By case name. Each trial is a pool of its own in one run of `simulate`."""
    lines, trials = [], {}
    for case in cases:
        events, target = imported([*case["objects"], case["pod"]]), claim_name(case["pod"])
        for node in [None, *(found["metadata"]["name"] for found in of_kind(case, "Node"))]:
            pool = str(len(trials))
            trials[pool] = case["name"], node, target
            for event in [ANY_COUNT, *events]:
                narrowed = _only_on(node, event) if node and event.get("claim") == target else event
                lines.append(json.dumps(narrowed | {"pool": pool}))
    command = [*TALLYARD, "simulate", "-", "--json"]
    run = subprocess.run(
        command, input="\n".join(lines), stdout=subprocess.PIPE, text=True, check=True
    )
    found = {case["name"]: Answer() for case in cases}
    for line in run.stdout.splitlines():
        for command in json.loads(line)["commands"]:
            name, node, target = trials[command["pool"]]
            if command["type"] == "reject":
                found[name].rejects.append(command["reason"])
            if command.get("claim") == target and node is None:
                found[name].first = command
            elif command.get("claim") == target and command["type"] == "bind":
                found[name].binds[node] = command
    return found


def _only_on(node, claim):
    name = {"key": "metadata.name", "operator": "In", "values": [node], "field": True}
    # Narrowing must not change which domains a spread counts.
    selector = [
        {"key": k, "operator": "In", "values": [v]} for k, v in claim.get("selector", {}).items()
    ]
    own = [*claim.get("affinity", ()), *([[selector]] if selector else [])]
    spread = [{"among": own} | each for each in claim.get("spread", ())]
    return claim | {"affinity": [*claim.get("affinity", ()), [[name]]], "spread": spread}
