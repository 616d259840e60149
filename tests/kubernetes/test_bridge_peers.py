"""Pods that bear on other pods: affinity, spreading, preemption, and what a waiting one is told."""

import re

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tallyard.model.commands import Revoke
from tests.support.bridge import PPU

pytestmark = pytest.mark.xdist_group("bridge")

WEB = {"app": "web"}


def test_affinity_follows_labels_and_outlasts_a_restart(site):
    a, b = (site.node(name, labels={"zone": name}) for name in "ab")
    apart = k.required("podAntiAffinity", "zone", **WEB)
    site.pod("loner", affinity=apart, schedulerName="other", nodeName=a)
    site.start()
    site.pod("cache", affinity=k.required("podAffinity", "zone", **WEB))
    site.waits("cache", "pod affinity")
    site.pod("first", labels=WEB, affinity=apart)
    assert site.bound("first") == site.bound("cache") == b

    site.restart()
    site.pod("second", labels=WEB)
    site.waits("second", "pod anti-affinity")
    site.delete("loner")
    assert site.bound("second") == a
    site.pod("shy", affinity=apart)
    site.waits("shy", "pod anti-affinity")
    site.plane.patch(site.pods()["second"], {"metadata": {"labels": {"app": "retired"}}})
    assert site.bound("shy") == a
    site.agree()


def test_a_burst_is_spread_and_a_full_zone_holds_it_back(site):
    site.node("a", {"cpu": "8"}, {"zone": "a"})
    site.node("b", {"cpu": "2"}, {"zone": "b"})
    site.start()
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": WEB}}]
    for number in range(6):
        site.pod(f"p{number}", {"cpu": "1"}, labels=WEB, topologySpreadConstraints=spread)
    site.waits("p5", "topology spread")
    assert sorted(site.bound(f"p{number}")[-1] for number in range(5)) == list("aaabb")
    site.agree()


def test_preemption_spares_a_budget_and_a_pod_may_decline_it(site):
    site.node("a", {PPU: "2"})
    site.send(type="role", role="owner", guarantee={PPU: 2})
    site.start()
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for name in ("older", "guarded"):
        site.pod(name, {PPU: "1"}, labels={"tallyard.io/tier": "lent", "app": name})
        site.bound(name)
        site.plane.patch(site.pods()[name], {"status": running}, "status")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    site.create(k.plain("policy/v1", "PodDisruptionBudget", "b", spec=spec))
    wait_for(lambda: site.ledger().groups.budgets)

    never = {"value": 0, "preemptionPolicy": "Never"}
    site.plane.create(k.plain("scheduling.k8s.io/v1", "PriorityClass", site.name, **never))
    owner = {"tallyard.io/role": "owner"}
    site.pod("polite", {PPU: "1"}, labels=owner, priorityClassName=site.name)
    site.waits("polite", "capacity")
    site.pod("pushy", {PPU: "1"}, labels=owner)
    site.told("older", "Evicted", "/pushy")
    assert {command.claim for command in site.commands(Revoke)} == {f"{site.name}/older"}


def test_a_message_stays_current_and_estimates_the_start(site):
    taints = [{"key": "example.com/new", "effect": "NoSchedule"}]
    node = site.node("a", {PPU: "2"}, taints=taints)
    site.start()
    site.pod("next", {PPU: "2"})
    site.waits("next", "1 with the taint example.com/new")
    site.pod("timed", {PPU: "2"}, activeDeadlineSeconds=3600, tolerations=[{"operator": "Exists"}])
    site.bound("timed")
    site.plane.patch(k.node(node), {"spec": {"taints": None}})

    def message():
        return site.pods()["next"]["status"]["conditions"][0]["message"]

    wait_for(lambda: re.search(f"too little free {PPU}. Estimated start: 2.*Z", message()))


def test_a_nodes_limit_of_volumes_holds(site):
    node = site.node("a")
    site.plane.create(k.csi_node(node, "disk.example.com", 1))
    site.start()
    for name in ("first", "second"):
        site.plane.create(k.volume(volume := f"{site.name}-{name}", site.name))
        site.create(k.volume_claim(name, site.name, volumeName=volume))
    site.pod("first", volumes=k.mounts("first"))
    site.bound("first")
    site.pod("second", volumes=k.mounts("second"))
    site.waits("second", "volumes of disk.example.com")
    site.delete("first")
    site.bound("second")
    site.agree()


def test_an_extended_resource_comes_from_a_plug_in_or_from_dra(site):
    resource = f"example.com/{site.name}"
    nodes = {site.node("dra", devices=2), site.node("plug-in", {resource: "2"})}
    served = k.device_class(site.name)
    served["spec"]["extendedResourceName"] = resource
    site.plane.create(served)
    site.start()
    for name in "xy":
        site.pod(name, {resource: "2"})
    assert {site.bound(name) for name in "xy"} == nodes
    site.agree()

    [by_dra] = [name for name in "xy" if site.node_of(name).endswith("dra")]
    site.plane.patch(site.pods()[by_dra], {"status": {"phase": "Succeeded"}}, "status")
    site.pod("next", {resource: "2"})
    assert site.bound("next") == site.node_of(by_dra)
    site.bridges[-1].kill()
    site.plane.patch(site.pods()["next"], {"status": {"phase": "Succeeded"}}, "status")
    site.pod("last", {resource: "2"})
    site.restart()
    assert site.bound("last") == site.node_of(by_dra)
    site.agree()
