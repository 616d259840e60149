"""Gangs whose pods the real controller-manager makes."""

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tallyard.model.commands import Revoke
from tests.support.bridge import PPU

pytestmark = pytest.mark.xdist_group("bridge")


def template(site, size, **spec):
    gang = {"tallyard.io/gang": "g", "tallyard.io/gang-size": str(size)}
    spec = k.pod("", {PPU: "2"}, schedulerName=site.scheduler, **spec)["spec"]
    return {"metadata": {"labels": {"app": "g"}, "annotations": gang}, "spec": spec}


def set_phase(site, name, phase):
    """As a kubelet would."""
    ready = {"type": "Ready", "status": str(phase == "Running")}
    site.plane.patch(
        site.pods()[name], {"status": {"phase": phase, "conditions": [ready]}}, "status"
    )


def test_an_indexed_job_starts_whole_and_a_late_failure_is_run_again(site):
    site.node("a", {PPU: "4"})
    site.start()
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    spec["template"] = template(site, 3, restartPolicy="Never")
    spec["backoffLimitPerIndex"] = 1
    site.create(k.plain("batch/v1", "Job", "train", spec=spec))
    pods = site.made("train", 3)
    site.unbound(*pods)
    site.node("b", {PPU: "2"})
    assert len({site.bound(name) for name in pods}) == 2

    for name, phase in zip(pods, ("Succeeded", "Succeeded", "Failed"), strict=True):
        set_phase(site, name, phase)
    [again] = set(site.made("train", 4)) - set(pods)
    site.bound(again)
    site.delete(pods[2])
    site.agree()


def test_a_rolling_update_surges_beyond_the_gangs_size(site):
    site.node("a", {PPU: "6"})
    site.start()
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "g"}}}
    spec["template"] = template(site, 2, terminationGracePeriodSeconds=0)
    spec["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    deployment = site.create(k.plain("apps/v1", "Deployment", "serve", spec=spec))
    seen = set()

    def start_pods(count):
        while len(seen) < count:
            name = min(wait_for(lambda: site.pods().keys() - seen, "a new pod"))
            site.bound(name)
            set_phase(site, name, "Running")
            seen.add(name)

    start_pods(2)
    old = set(seen)
    site.plane.patch(deployment, {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    start_pods(4)
    wait_for(lambda: site.pods().keys() == seen - old, "the old pods to go")
    site.agree()


def test_a_members_deadline_ends_no_other_member_and_a_later_one_is_followed(site):
    site.node("a")
    site.start()
    gang = {"tallyard.io/gang": "g", "tallyard.io/gang-size": "2"}
    site.pod("launcher", annotations=gang, activeDeadlineSeconds=1)
    worker = site.pod("worker", annotations=gang)
    wait_for(lambda: len(site.commands(Revoke)) >= 2)

    def claim():
        return site.ledger().claims.get(f"{site.name}/worker")

    wait_for(lambda: getattr(claim(), "revoked", True) is None, "the worker to be adopted again")
    site.plane.patch(worker, {"spec": {"activeDeadlineSeconds": 3600}})
    wait_for(lambda: getattr(claim(), "limit_ms", None) == 3_600_000)
    site.agree()
    assert "eviction" not in site.tap.steps("launcher", "worker")
