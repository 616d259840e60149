"""The bridge with device plug-in resources, on a real control plane and Kafka."""

import json

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tallyard.model.commands import Prebind, Revoke
from tallyard.model.events import Release
from tests.support.bridge import PPU

pytestmark = pytest.mark.xdist_group("bridge")

LINGJUN = "node-role.alibabacloud.com/lingjun"
PPU_LABEL = {"aliyun.accelerator/xpu_type": "ppu"}


def deployment_of(name, count="1", replicas=1, tolerant=True):
    spec = {"containers": [k.container(limits={PPU: count})]}
    if tolerant:
        spec["tolerations"] = [{"key": LINGJUN, "operator": "Exists"}]
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def deployed(site, name, **options):
    site.create(deployment_of(name, **options))

    def made():
        names = [each for each in site.pods() if each.startswith(f"{name}-")]
        return len(names) == options.get("replicas", 1) and names

    return wait_for(made, f"the pods of {name}")


def devices(site, name):
    return json.loads(site.pods()[name]["metadata"]["annotations"]["tallyard.io/devices"])[PPU]


def test_the_ppu_walk_through(site):
    site.scheduler = "default-scheduler"
    taints = [{"key": LINGJUN, "effect": "NoSchedule"}]
    lingjun = [site.node(name, {PPU: "16"}, PPU_LABEL, taints=taints) for name in "ab"]
    site.node("cpu")
    site.send(type="pool", placement="binpack")
    site.start(kubeconfig=site.direct)

    [first] = deployed(site, "one")
    assert (filled := site.bound(first)) in lingjun
    assert len(devices(site, first)) == 1
    assert filled in site.told(first, "Scheduled")

    [intolerant] = deployed(site, "intolerant", tolerant=False)
    site.waits(intolerant, "no node that matches")
    [three] = deployed(site, "three", count="3")
    site.waits(three, "valid counts are 1, 2, 4, 8, 16")

    more = deployed(site, "more", replicas=15)
    assert {site.bound(name) for name in more} == {filled}
    assert sorted(n for name in (first, *more) for n in devices(site, name)) == list(range(16))
    [last] = deployed(site, "last")
    assert {filled, site.bound(last)} == set(lingjun)

    site.send(type="pool", device_counts={})
    site.bound(three)
    assert site.node_of(intolerant) is None
    site.agree()


def test_the_ledger_follows_pods_and_nodes(site):
    node = site.node("a", {PPU: "4"})
    site.pod("theirs", {PPU: "2"}, schedulerName="other", nodeName=node)
    site.pod("not-ours", {PPU: "1"}, schedulerName="other")
    site.start()
    site.send(type="claim", claim="of-another-producer", resources={"example.com/licence": 1})

    site.pod("big", {PPU: "4"})
    site.waits("big", "capacity")
    site.plane.patch(site.pods()["theirs"], {"status": {"phase": "Succeeded"}}, "status")
    assert site.bound("big") == node

    # A StatefulSet's pod comes back under its name, and a copied pod with its annotations.
    site.delete("big")
    site.pod("big", {"cpu": "2"}, annotations={"tallyard.io/devices": f'{{"{PPU}":[0]}}'})
    site.bound("big")
    assert site.pods()["big"]["metadata"]["annotations"]["tallyard.io/devices"] == "{}"

    site.pod("wide", {"cpu": "7"})
    site.waits("wide", "capacity")
    smaller = {"requests": {"cpu": "1"}, "limits": {"cpu": "1"}}
    patch = {"spec": {"containers": [{"name": "main", "resources": smaller}]}}
    path = f"/api/v1/namespaces/{site.name}/pods/big/resize"
    site.plane.request("PATCH", path, patch, "application/strategic-merge-patch+json")
    site.bound("wide")

    # The cluster has the last word on its own pods and nodes.
    site.send(type="release", claim=f"{site.name}/wide")
    site.send(type="node_down", node=node)
    wait_for(lambda: len(getattr(site.ledger().nodes.get(node), "claims", ())) == 2)
    assert "of-another-producer" in site.ledger().claims
    site.send(type="release", claim="of-another-producer")
    site.agree()

    site.plane.delete(k.node(node))
    wait_for(lambda: not site.ledger().nodes and not site.ledger().claims)
    assert site.node_of("not-ours") is None
    assert "eviction" not in site.tap.steps("big", "wide")


def test_constraints_hold_until_the_cluster_lifts_them(site):
    _, b = (site.node(name, labels={"zone": name}) for name in "ab")
    site.start()
    site.pod("gated", schedulingGates=[{"name": "example.com/hold"}])

    site.pod("mounting", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    site.waits("mounting", "does not exist")
    in_b = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOncePod"]}
    spec = modes | {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": "v"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [in_b]}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": site.name}}
    site.plane.create(volume | {"spec": spec})
    spec = modes | {"volumeName": site.name, "resources": {"requests": size}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    site.create(claim | {"spec": spec, "status": {"phase": "Bound"}})
    assert site.bound("mounting") == b
    site.pod("second", volumes=site.pods()["mounting"]["spec"]["volumes"])
    site.waits("second", "ReadWriteOncePod")
    site.delete("mounting")
    assert site.bound("second") == b

    [condition] = site.pods()["gated"]["status"]["conditions"]
    assert condition["reason"] == "SchedulingGated"
    site.plane.patch(site.pods()["gated"], {"spec": {"schedulingGates": []}})
    site.bound("gated")
    site.agree()


def test_annotations_give_role_gang_and_links(site):
    links = [[0, 1, 9, 1], [1, 0, 1, 9], [9, 1, 0, 1], [1, 9, 1, 0]]
    topology = {"tallyard.io/topology": json.dumps({PPU: {"links": links}})}
    site.node("a", {PPU: "4"}, annotations=topology)
    site.start()
    gang = {"tallyard.io/gang": "g", "tallyard.io/gang-size": "2", "tallyard.io/role": "eng/ml"}
    site.pod("m0", {PPU: "2"}, annotations=gang)
    site.waits("m0", "1 of the 2 members")
    site.pod("m1", {PPU: "2"}, annotations=gang)
    site.bound("m0"), site.bound("m1")
    assert sorted(sorted(devices(site, name)) for name in ("m0", "m1")) == [[0, 2], [1, 3]]
    assert [command.role for command in site.commands(Prebind)] == ["eng/ml"] * 2

    site.pod("m2", {PPU: "2"}, annotations=gang)
    site.waits("m2", "capacity")
    site.delete("m0")
    site.bound("m2")
    site.pod("m3", {"cpu": "1"}, annotations=gang, nodeName=site.node_of("m2"))
    site.agree()


def test_a_revoked_pod_is_evicted_when_its_budget_allows(site):
    node = site.node("a", {PPU: "2"})
    site.send(type="role", role="owner", guarantee={PPU: 1})
    site.send(type="pool", grace_ms=300)
    site.start()
    lent = {"tallyard.io/tier": "lent"}
    site.pod("guest", {PPU: "1"}, labels=lent | {"app": "guest"})
    site.bound("guest")
    site.pod("theirs", {PPU: "1"}, labels=lent, schedulerName="other", nodeName=node)
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    site.plane.patch(site.pods()["guest"], {"status": running}, "status")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guest"}}}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "b"}}
    budget = site.create(budget | {"spec": spec})
    wait_for(lambda: site.plane.read(budget)["status"].get("currentHealthy"))

    site.pod("owner", {PPU: "1"}, labels={"tallyard.io/role": "owner"})
    site.told("guest", "EvictionRefused", "disruption budget")
    site.waits("owner", "revoking")
    assert "deletionTimestamp" not in site.pods()["guest"]["metadata"]
    assert site.pods()["owner"]["status"]["nominatedNodeName"] == node

    second = site.create(budget | {"metadata": {"name": "c"}, "status": {}})
    site.told("guest", "EvictionRefused", "more than one PodDisruptionBudget")
    site.plane.delete(second)
    site.plane.patch(budget, {"spec": {"minAvailable": 0}})
    site.told("guest", "Evicted", f"(guarantee) for {site.name}/owner")
    assert "deletionTimestamp" in site.pods()["guest"]["metadata"]
    wait_for(lambda: "PreemptionByScheduler" in str(site.pods()["guest"]["status"]["conditions"]))
    # While it terminates it keeps its device, so the revoke is repeated.
    repeats = len(site.commands(Revoke))
    wait_for(lambda: len(site.commands(Revoke)) > repeats)
    assert site.node_of("owner") is None
    assert not [e for record in site.journal() for e in record.events if type(e) is Release]

    site.delete("guest")
    site.bound("owner")
    assert {command.claim for command in site.commands(Revoke)} == {f"{site.name}/guest"}
    site.agree()
