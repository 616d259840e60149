"""Workloads of the kinds that public projects ship, each in a cluster of its own."""

import pytest

from rigs.kubernetes import objects as k
from tests.support.case_steps import (
    HOST,
    MESSAGE,
    NODE,
    delete,
    expect,
    gang,
    node,
    pod,
    pods,
    replicas,
    running,
)

pytestmark = pytest.mark.xdist_group("bridge")

VOLCANO = "scheduling.volcano.sh"


def pod_group(name, size, **fields):
    return k.plain(f"{VOLCANO}/v1beta1", "PodGroup", name, spec={"minMember": size}, **fields)


@pytest.mark.parametrize("subresources", [{}, {"status": {}}], ids=["plain", "status apart"])
def test_the_pod_groups_of_our_jobs_are_admitted(stage, subresources):
    def job(version, kind, name, **spec):
        owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name}
        group = pod_group(name, 2, metadata={"ownerReferences": [owner]})
        return k.plain(version, kind, name, spec=spec), group

    def phase(name, *are):
        return {"of": f"PodGroup/{name}", "at": ["status", "phase"], "are": are}

    workers = {"Worker": {"template": {"spec": {"schedulerName": "tallyard"}}}}
    stage.play(
        k.definition(VOLCANO, "v1beta1", subresources=subresources),
        k.definition("batch.volcano.sh", "v1alpha1", "Job"),
        k.definition("kubeflow.org", "v1", "PyTorchJob"),
        *job("batch.volcano.sh/v1alpha1", "Job", "theirs", schedulerName="volcano"),
        *job("batch.volcano.sh/v1alpha1", "Job", "ours", schedulerName="tallyard"),
        {"kind": "Restart"},  # Or it would take up to 30 s to notice the CRD.
        *job("kubeflow.org/v1", "PyTorchJob", "torch", pytorchReplicaSpecs=workers),
        node("a"),
        expect(
            "only ours",
            phase("ours", "Inqueue"),
            phase("torch", "Inqueue"),
            phase("theirs"),
            {"of": "PodGroup/*", "at": ["spec", "minMember"], "are": [2, 2, 2]},
        ),
    )


def test_a_gang_that_starts_again_does_not_count_its_terminating_pods(stage):
    stage.play(
        *(node(name) for name in "abc"),
        *(pod(f"old-{n}", 8, annotations=gang(2)) for n in (0, 1)),
        expect("the first run", pods("old-*", bound=2)),
        delete("Pod/old-*") | {"gracePeriodSeconds": 3600},
        *(pod(f"new-{n}", 8, annotations=gang(2)) for n in (0, 1)),
        expect("room for one", pods("new-*", bound=0, at=MESSAGE, match="room for 2 .* finds 1")),
        delete("Pod/old-0"),
        expect("room for both", pods("new-*", bound=2), pods("old-1", evicted=1)),
    )


def test_a_gang_moves_over_from_another_scheduler_pod_by_pod(stage):
    stage.play(
        node("a"),
        running("old-0", "a", annotations=gang(3), schedulerName="volcano"),
        running("old-1", "a", annotations=gang(3), schedulerName="volcano"),
        running("old-2", "a", annotations=gang(3, "short"), schedulerName="volcano"),
        pod("short", annotations=gang(3, "short")),
        pod("new", annotations=gang(3)),
        expect("it makes up three", pods("new", bound=1), pods("short", bound=0)),
    )


def test_waiting_members_follow_a_change_of_their_pod_groups_size(stage):
    stage.play(
        k.definition(VOLCANO, "v1beta1"),
        pod_group("g", 4),
        *(node(name) for name in "ab"),
        replicas("w", 4, 8, annotations={"scheduling.k8s.io/group-name": "g"}),
        expect("too large", pods("w-*", exist=4, bound=0, at=MESSAGE, match="capacity")),
        pod_group("g", 2),
        expect("small enough", pods("w-*", bound=2, at=MESSAGE, lack="refused")),
    )


@pytest.mark.parametrize("annotations", [{}, gang(6)], ids=["alone", "as a gang"])
def test_a_burst_finds_each_nodes_one_disk_at_the_first_attempt(stage, annotations):
    def disk(name):
        return k.volume(name, "local", reach=k.labelled(HOST, name))

    claim = {"metadata": {"name": "data"}, "spec": k.volume_claim("", "local")["spec"]}
    spec = {"podManagementPolicy": "Parallel", "volumeClaimTemplates": [claim]}
    name = f"disks{len(annotations)}"
    available = {"of": "PersistentVolume/*", "at": ["status", "phase"], "are": ["Available"] * 6}
    stage.play(
        *map(node, "abcdef"),
        *map(disk, "abc"),
        k.storage_class("local"),
        *map(disk, "def"),
        expect("the disks are free", available),
        replicas(name, 6, kind="StatefulSet", spec=spec, annotations=annotations),
        expect("one on each", pods(f"{name}-*", at=NODE, are=list("abcdef"))),
    )
    assert not [said for said in stage.events(name) if "no longer has a volume" in said]
