"""Tallyard's answers to scheduling cases, through `import kubernetes` and `simulate`."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from typer.testing import CliRunner

from tallyard.cli.import_ import app as import_command
from tallyard.model import cel
from tallyard.model.structured import Device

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
    command = [sys.executable, "-m", "tallyard", "simulate", "-", "--json"]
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
    return claim | {"affinity": [*claim.get("affinity", ()), [[name]]]}


def allocation_faults(case, bind):
    """What is wrong with a bind's devices, judged from the Kubernetes objects alone."""
    claims = {claim_name(claim): claim for claim in of_kind(case, "ResourceClaim")}
    given = {each["name"]: each.get("devices", []) for each in bind.get("allocations", ())}
    wanted = {
        each.get("resourceClaimName") for each in case["pod"]["spec"].get("resourceClaims", ())
    }
    if {name.partition("/")[2] for name in given} != wanted:
        yield f"allocations for {sorted(given)}, not {sorted(wanted)}"
    uses, reachable = Counter(), _reachable(case, bind["node"])
    for name, claim in claims.items():
        held = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
        ids = [(d["driver"], d["device_pool"], d["device"]) for d in given.get(name, ())]
        if held is not None:
            before = [(d["driver"], d["pool"], d["device"]) for d in held]
            uses.update(before)
            if name in given and ids != before:
                yield f"{name} was given other devices than it has"
        elif name in given:
            picks = dict(zip(ids, given[name], strict=True))
            uses.update(id_ for id_, pick in picks.items() if not pick.get("admin_access"))
            if len(picks) < len(ids) or not picks.keys() <= reachable.keys():
                yield f"{name} has a device twice, or one that the node does not reach"
            else:
                yield from _claim_faults(case, claim["spec"]["devices"], picks, reachable)
    yield from (f"{id_} is given twice" for id_, count in uses.items() if count > 1)


def _reachable(case, node):
    labels = next(n for n in of_kind(case, "Node") if n["metadata"]["name"] == node)["metadata"]
    specs = [
        spec
        for spec in (found["spec"] for found in of_kind(case, "ResourceSlice"))
        if spec.get("nodeName", node) == node
        and all(
            _holds(part, labels.get("labels", {}).get(part["key"]))
            for term in spec.get("nodeSelector", {}).get("nodeSelectorTerms", ())
            for part in term.get("matchExpressions", ())
        )
    ]
    newest = {}
    for spec in sorted(specs, key=lambda spec: spec["pool"]["generation"]):
        newest[spec["driver"], spec["pool"]["name"]] = spec["pool"]["generation"]
    return {
        (spec["driver"], spec["pool"]["name"], device["name"]): device
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["driver"], spec["pool"]["name"]]
        for device in spec.get("devices", ())
    }


def _holds(part, label):
    operator, values = part["operator"], part.get("values", [])
    if operator in ("Gt", "Lt"):
        sign = 1 if operator == "Gt" else -1
        return (label or "").isdigit() and sign * (int(label) - int(values[0])) > 0
    found = label in values if values else label is not None
    return found == (operator in ("In", "Exists"))


def _claim_faults(case, wanted, picks, reachable):
    classes = {found["metadata"]["name"]: found["spec"] for found in of_kind(case, "DeviceClass")}
    for request in wanted["requests"]:
        name = request["name"]
        options = {f"{name}/{each['name']}": each for each in request.get("firstAvailable", ())}
        options = options or {name: request["exactly"]}
        served = {pick["request"] for pick in picks.values()} & options.keys()
        if len(served) != 1:
            yield f"request {name} is served by {sorted(served)}"
            continue
        option = options[name := served.pop()]
        selectors = classes[option["deviceClassName"]].get("selectors", [])
        selectors = selectors + option.get("selectors", [])
        fitting = {id_ for id_, device in reachable.items() if _selected(id_[0], device, selectors)}
        got = {id_ for id_, pick in picks.items() if pick["request"] == name}
        count = len(fitting) if option.get("allocationMode") == "All" else option.get("count", 1)
        if len(got) != count or not got <= fitting:
            yield f"request {name} needs {count} of {sorted(fitting)}, and has {sorted(got)}"
    for constraint in wanted.get("constraints", ()):
        attribute, names = constraint["matchAttribute"], set(constraint.get("requests", ()))
        values = {
            json.dumps(listed.get(attribute) or listed.get(attribute.removeprefix(id_[0] + "/")))
            for id_, pick in picks.items()
            if not names or names & {pick["request"], pick["request"].partition("/")[0]}
            for listed in [reachable[id_].get("attributes", {})]
        }
        if len(values) > 1 or "null" in values:
            yield f"{attribute} has the values {sorted(values)}"


def _selected(driver, device, selectors):
    capacity = {name: str(each["value"]) for name, each in device.get("capacity", {}).items()}
    facts = cel.facts(driver, msgspec.convert(device | {"capacity": capacity}, Device))
    return all(cel.verdict(each["cel"]["expression"], facts) is True for each in selectors)
