"""Other schedulers' PodGroups, namespaces' roles, and the bridge's own routes."""

import re
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest

from rigs.checkout import ROOT
from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import ApiError, minor_version
from rigs.waiting import wait_for
from tests.support.bridge import PPU, namespace

pytestmark = pytest.mark.xdist_group("bridge")

VOLCANO = {"annotations": {"scheduling.k8s.io/group-name": "volcano"}}
COSCHEDULING = {"labels": {"scheduling.x-k8s.io/pod-group": "coscheduling"}}


def test_pod_groups_are_placed_whole_and_their_definitions_may_come_late(site):
    site.node("first", {PPU: "16"})
    site.start()
    site.pod("without-definition", **VOLCANO)
    site.bound("without-definition")
    site.delete("without-definition")

    groups = {
        "volcano": ("scheduling.volcano.sh/v1beta1", {"minMember": 3}, VOLCANO),
        "coscheduling": ("scheduling.x-k8s.io/v1alpha1", {"minMember": 3}, COSCHEDULING),
    }
    definitions = [site.plane.create(k.definition(*g[0].split("/"))) for g in groups.values()]
    if minor_version() >= 37:
        policy = {"schedulingPolicy": {"gang": {"minCount": 3}}}
        groups["own"] = (
            "scheduling.k8s.io/v1beta1",
            policy,
            {"schedulingGroup": {"podGroupName": "own"}},
        )
    for name, (version, spec, fields) in groups.items():

        def is_served(version=version):
            with suppress(ApiError):
                return site.plane.get(f"/apis/{version}/podgroups")

        wait_for(is_served)
        members = [f"{name}-{number}" for number in range(3)]
        for member in members:
            site.pod(member, {PPU: "8"}, **fields)
        site.waits(members[0], "does not exist")
        site.create(k.plain(version, "PodGroup", name, spec=spec))
        site.unbound(*members)
        second = site.node(name, {PPU: "8"})
        assert second in [site.bound(member) for member in members]
        site.plane.delete(k.node(second))
        for member in members:
            site.delete(member)

    def pod_of_task(name, task):
        said = {"scheduling.k8s.io/group-name": "tasks", "volcano.sh/task-spec": task}
        site.pod(name, {PPU: "4"}, annotations=said)

    spec = {"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}}
    site.create(k.plain(groups["volcano"][0], "PodGroup", "tasks", spec=spec))
    pod_of_task("worker-0", "worker")
    pod_of_task("worker-1", "worker")
    site.waits("worker-1", "spec.minTaskMember")
    site.unbound("worker-0", "worker-1")
    pod_of_task("master", "master")
    for member in ("master", "worker-0", "worker-1"):
        site.bound(member)
    for definition in definitions:
        site.plane.delete(definition)
    site.agree()


def test_namespaces_are_confined_to_their_roles_and_the_bridge_reports(site):
    site.node("a")
    bridge = site.start("--confine-roles", "--web-port=0")
    site.pod("own")
    site.pod("guest", annotations={"tallyard.io/role": "eng/ml"})
    site.waits("guest", "may not use role 'eng/ml'")
    site.plane.patch(
        namespace(site.name), {"metadata": {"annotations": {"tallyard.io/roles": "eng"}}}
    )
    site.bound("guest")
    assert site.ledger().claims[f"{site.name}/guest"].grant.role == "eng/ml"
    site.send(type="pool", declared_roles_only=True)
    site.send(type="role", role="eng")
    site.pod("early", {"cpu": "8"}, nodeName=site.node_of("own"))
    site.pod("crowded", {"cpu": "1"}, labels={"tallyard.io/role": "eng"})
    site.waits("crowded", "too little free cpu")
    site.pod("mounting", labels={"tallyard.io/role": "eng"}, volumes=k.mounts("missing"))
    site.waits("mounting", "does not exist")
    site.pod("late")
    site.waits("late", "is not declared")
    site.send(type="role", role=site.name)
    site.bound("late")
    site.agree()

    def page(of, path):
        url = re.search(r"metrics are at (\S+)/metrics", of.log())[1]
        return build_opener(ProxyHandler({})).open(url + path, timeout=30).read().decode()

    standby = site.start("--web-port=0", until="standing by")
    assert [page(each, "/ready") for each in (bridge, standby)] == ["ready\n", "standing by\n"]
    assert "tallyard_bridge_active 0.0" in page(standby, "/metrics")
    metrics = page(bridge, "/metrics")
    assert 'tallyard_bridge_pods_total{outcome="bound"} 3.0' in metrics
    assert 'tallyard_bridge_requests_total{code="201",method="POST"}' in metrics
    documented = re.findall(
        r"^\| `(tallyard_\w+)`", (ROOT / "docs/kubernetes.md").read_text(), re.M
    )
    assert set(re.findall(r"^# TYPE (tallyard_\w+)", metrics, re.M)) == set(documented)
