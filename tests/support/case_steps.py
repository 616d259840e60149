"""Builders of the steps that `Stage.play` takes."""

from rigs.kubernetes import objects as k
from tests.support.bridge import PPU

HOST = "kubernetes.io/hostname"
LENT = {"tallyard.io/tier": "lent"}
MESSAGE = ["status", "conditions", "message"]
NODE = ["spec", "nodeName"]
URGENT = k.plain("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)


def node(name, ppus=8, resources=None, **labels):
    return k.node(name, {PPU: str(ppus)} | (resources or {}), {HOST: name} | labels)


def pod(name, ppus=0, limits=None, **fields):
    limits = ({PPU: str(ppus)} if ppus else {}) | (limits or {})
    return k.pod(name, limits, **{"schedulerName": "tallyard"} | fields)


def running(name, on, ppus=0, **fields):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return pod(name, ppus, nodeName=on, **fields) | {"status": status}


def replicas(name, count, ppus=0, labels=None, kind="Deployment", spec=None, **fields):
    made = pod("", ppus, labels={"app": name} | (labels or {}), **fields)
    metadata = {key: made["metadata"][key] for key in ("labels", "annotations")}
    spec = {"replicas": count, "selector": {"matchLabels": {"app": name}}} | (spec or {})
    spec["template"] = {"metadata": metadata, "spec": made["spec"]}
    return k.plain("apps/v1", kind, name, spec=spec)


def gang(size, name="g"):
    return {"tallyard.io/gang": name, "tallyard.io/gang-size": str(size)}


def pods(pattern, **tests):
    return {"of": f"Pod/{pattern}", **tests}


def expect(step, *checks):
    return {"kind": "Expect", "step": step, "that": checks}


def delete(pattern):
    return {"kind": "Delete", "of": pattern}


def send(*events):
    return {"kind": "Send", "events": events}
