"""Volumes that wait for their first pod, with the real controller-manager."""

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tests.support.bridge import kill_at

pytestmark = pytest.mark.xdist_group("bridge")

SELECTED = "volume.kubernetes.io/selected-node"


def stored(site, name):
    return site.plane.read(k.volume_claim(name, "", namespace=site.name))


def selected_node(site, name):
    return stored(site, name)["metadata"].get("annotations", {}).get(SELECTED)


def test_a_stateful_set_gets_local_volumes_though_the_bridge_is_killed(site):
    nodes = {name: site.node(name, labels={"disk": name}) for name in "abcd"}
    site.plane.create(k.storage_class(site.name))
    sizes = {
        "a-1": "10Gi",
        "b-1": "20Gi",
        "b-2": "10Gi",
        "b-3": "10Gi",
        "c-1": "10Gi",
        "c-2": "10Gi",
    }
    for name, size in (sizes | {"d-1": "1Gi", "d-2": "1Gi"}).items():
        site.plane.create(
            k.volume(f"{site.name}-{name}", site.name, size, k.labelled("disk", name[0]))
        )
    site.send(type="pool", retry_ms=50)
    site.start()
    killed = kill_at(site, "reserve-volume", site.name)
    labels = {"app": "db"}
    template = {
        "metadata": {"labels": labels},
        "spec": k.pod("", schedulerName=site.scheduler)["spec"],
    }
    claims = [
        {"metadata": {"name": n}, "spec": k.volume_claim(n, site.name)["spec"]} for n in ("x", "y")
    ]
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    spec |= {"template": template, "volumeClaimTemplates": claims}
    site.create(k.plain("apps/v1", "StatefulSet", "db", spec=spec))
    wait_for(killed.copy, "a volume to be reserved")
    site.restart()
    for pod in site.made("db", 2):
        node = site.bound(pod)
        assert node in (nodes["b"], nodes["c"])
        for claim in "xy":
            volume = stored(site, f"{claim}-{pod}")["spec"]["volumeName"]
            assert volume.startswith(node) and not volume.endswith("b-1")
    volumes = site.plane.get("/api/v1/persistentvolumes")["items"]
    assert sum(v["spec"].get("claimRef", {}).get("namespace") == site.name for v in volumes) == 4

    home = site.node_of("db-0")
    uid = site.pods()["db-0"]["metadata"]["uid"]
    site.delete("db-0")
    wait_for(lambda: site.pods().get("db-0", {"metadata": {"uid": uid}})["metadata"]["uid"] != uid)
    assert site.bound("db-0") == home
    site.agree()


def test_a_provisioner_is_told_the_node_and_may_refuse_it(site):
    nodes = {site.node(name, labels={"zone": name}): name for name in "abc"}
    zones = [{"matchLabelExpressions": [{"key": "zone", "values": ["b", "c"]}]}]
    site.plane.create(k.storage_class(site.name, "disk.example.com", allowedTopologies=zones))
    site.send(type="pool", retry_ms=50)
    site.start()
    claim = site.create(k.volume_claim("data", site.name))
    killed = kill_at(site, "select-node", "data")
    site.pod("train", volumes=k.mounts("data"))
    wait_for(killed.copy, "a node to be selected")
    site.restart()
    site.told("train", "WaitingToBind", "PersistentVolumeClaim data")
    first = selected_node(site, "data")

    site.plane.patch(claim, {"metadata": {"annotations": {SELECTED: None}}})
    site.told("train", "FailedScheduling", "gave up")
    second = wait_for(lambda: selected_node(site, "data"))
    assert {nodes[first], nodes[second]} == {"b", "c"}
    site.unbound("train")
    reserved = {"namespace": site.name, "name": "data", "uid": claim["metadata"]["uid"]}
    reach = k.labelled("zone", nodes[second])
    site.plane.create(k.volume(site.name, site.name, reach=reach, claimRef=reserved))
    assert site.bound("train") == second
    site.agree()
