"""What objects become. The oracle's cases cover which nodes are feasible."""

import json
import random
from copy import deepcopy

import pytest

from load import kube_cases
from load import kube_objects as k
from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.kubernetes.cluster import Cluster
from tallyard.kubernetes.dra import allocation_status
from tallyard.kubernetes.importing import import_files
from tallyard.model.commands import Bind, Pending, Reject
from tallyard.model.events import Claim

PPU = "alibabacloud.com/ppu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
APART = {REQUIRED: [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}]}


@pytest.fixture
def imported(tmp_path):
    def run(*objects):
        (tmp_path / "objects.json").write_text(json.dumps(objects))
        return import_files([tmp_path / "objects.json"])

    return run


@pytest.fixture
def claims(imported):
    return lambda *objects: {e.claim: e for e in imported(*objects) if isinstance(e, Claim)}


@pytest.fixture
def outcome(imported):
    """By pod name, its last command."""

    def run(*objects):
        engine = Engine("default")
        rounds = (engine.round(0, [event]) for event in imported(*objects))
        return {c.claim.partition("/")[2]: c for record in rounds for c in record.commands}

    return run


def plain(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def workload(kind, name, template=None, **spec):
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return plain(kind, name, version, spec={"template": template or k.pod("t"), **spec})


def test_the_order_of_objects_does_not_matter(imported):
    for number in range(10):
        case = kube_cases.generate(0, number)
        objects = [*case["objects"], case["pod"], workload("Deployment", "web", replicas=3)]
        assert imported(*random.Random(number).sample(objects, len(objects))) == imported(*objects)


def test_a_bound_pod_is_adopted_whatever_it_asks_and_before_any_that_waits(outcome):
    bound = k.pod("z", {PPU: 3}, nodeName="n", affinity={"podAffinity": APART})
    found = outcome(k.pod("a", {PPU: 2}), bound, k.node("n", {PPU: 4}, unschedulable=True))
    assert found["z"].adopted and len(found["z"].devices[PPU]) == 3
    assert isinstance(found["a"], Pending)


def test_three_ppus_are_refused_with_the_valid_counts(outcome):
    command = outcome(k.node("n", {PPU: 16}), k.pod("a", {PPU: 3}))["a"]
    assert isinstance(command, Reject) and "1, 2, 4, 8, 16" in command.reason


def test_a_bound_pod_keeps_its_devices_and_survives_a_bad_annotation(outcome, caplog):
    said = {"tallyard.io/devices": json.dumps({PPU: [3, 1]}), "tallyard.io/tier": "gold"}
    bind = outcome(k.node("n", {PPU: 4}), k.pod("a", {PPU: 2}, annotations=said, nodeName="n"))["a"]
    assert (sorted(bind.devices[PPU]), bind.tier) == ([1, 3], "firm")
    assert "tallyard.io/tier" in caplog.text


def test_a_pod_that_is_being_resized_holds_the_larger_size(claims):
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}
    shrinking = k.pod("a", {"cpu": "1"}, nodeName="n") | {"status": status}
    assert claims(shrinking)["default/a"].resources.amounts["cpu"] == 3000


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"affinity": {"podAntiAffinity": APART}}, "podAntiAffinity"),
        ({"affinity": {"podAffinity": APART}}, "podAffinity"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "DoNotSchedule"),
        ({"schedulingGates": [{"name": "example.com/quota"}]}, "example.com/quota"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "loose"}}]}, "'loose' is unbound"),
        ({"volumes": [{"name": "tmp", "ephemeral": {}}]}, "'a-tmp' does not exist"),
        ({"volumes": [{"name": "disk", "iscsi": {"lun": 1}}]}, "iscsi"),
        ({"claims": ["absent"]}, "'absent' does not exist"),
        ({"claims": ["huge"]}, "limit of 32"),
        ({"claims": ["distinct"]}, "distinctAttribute"),
        ({"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "none"}]}, "'none'"),
        ({"annotations": {"tallyard.io/tier": "gold"}}, "firm, lent, scavenged"),
        ({"annotations": {"tallyard.io/gang": "g"}}, "tallyard.io/gang-size"),
        ({"limits": {"memory": "5Pi"}}, "more than any node"),
    ],
)
def test_a_pod_that_cannot_be_honoured_waits_and_says_why(outcome, fields, named):
    others = [
        plain("PersistentVolumeClaim", "loose"),
        k.resource_claim("huge", k.exactly(33)),
        k.resource_claim("distinct", k.exactly(), constraints=[{"distinctAttribute": "a/b"}]),
    ]
    command = outcome(k.node("n"), k.pod("a", **fields), *others)["a"]
    assert isinstance(command, Pending) and named in command.detail


def test_soft_constraints_hold_nothing_back(outcome):
    preferred = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}
    spread = [{"whenUnsatisfiable": "ScheduleAnyway"}]
    pod = k.pod("a", affinity=preferred, topologySpreadConstraints=spread)
    assert isinstance(outcome(k.node("n"), pod)["a"], Bind)


def test_a_running_pods_anti_affinity_keeps_others_out_of_its_zone(outcome):
    nodes = [k.node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1")]
    loner = k.pod("loner", nodeName="a1", affinity={"podAntiAffinity": APART})
    in_a = {"labels": {"app": "web"}, "nodeSelector": {"zone": "a"}}
    pods = [k.pod("web", labels={"app": "web"}), k.pod("far", namespace="x", **in_a)]
    found = outcome(*nodes, loner, *pods, k.pod("stuck", **in_a))
    assert (found["web"].node, type(found["far"]), type(found["stuck"])) == ("b1", Bind, Pending)


def test_a_bound_volume_pins_its_pod_and_read_write_once_pod_admits_one(outcome):
    # Kubernetes reads a volume's matchExpressions and skips its matchFields.
    required = k.only_on("n1")
    required["nodeSelectorTerms"][0]["matchExpressions"] = [{"key": "disk", "operator": "Exists"}]
    volume = plain("PersistentVolume", "pv", spec={"nodeAffinity": {"required": required}})
    spec = {"volumeName": "pv", "accessModes": ["ReadWriteOncePod"]}
    mounts = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    pods = [k.pod(name, volumes=mounts) for name in "ab"]
    claim = plain("PersistentVolumeClaim", "data", spec=spec)
    found = outcome(k.node("n1"), k.node("n2", labels={"disk": ""}), volume, claim, *pods)
    assert found["a"].node == "n2"
    assert "ReadWriteOncePod" in found["b"].detail


def test_labels_and_annotations_set_the_claim(claims):
    said = {"role": "eng/ml", "tier": "lent", "links": "best", "gang": "train", "gang-same": "rack"}
    annotations = {f"tallyard.io/{key}": value for key, value in said.items()}
    marked = k.pod("a", annotations=annotations, labels={"tallyard.io/gang-size": "4"})
    claim, unmarked = claims(marked, k.pod("b", namespace="team")).values()
    assert (claim.role, claim.tier, claim.links, unmarked.role) == (
        "eng/ml",
        "lent",
        "best",
        "team",
    )
    assert (claim.gang.name, claim.gang.size, claim.gang.same) == ("default/train", 4, "rack")


def test_the_topology_annotation_serves_plug_in_resources_and_drivers(outcome):
    wiring = {"links": [[0, 1, 9], [1, 0, 1], [9, 1, 0]]}
    said = {"tallyard.io/topology": json.dumps({PPU: wiring, k.DRIVER: wiring})}
    dra = [k.device_class(), k.resource_slice("n", 3), k.resource_claim("two", k.exactly(2))]
    bind = outcome(k.node("n", {PPU: 3}, annotations=said), *dra, k.pod("a", {PPU: 2}, ["two"]))[
        "a"
    ]
    assert bind.devices == {PPU: (0, 2)}
    assert [each.device for each in bind.allocations[0].devices] == ["d0", "d2"]


def test_a_topology_that_does_not_fit_costs_the_node_nothing_else(imported, caplog):
    said = {"tallyard.io/topology": json.dumps({PPU: {"links": [[0]]}})}
    [event] = imported(k.node("n", {PPU: 2}, annotations=said))
    assert (event.topology, event.resources.amounts[PPU]) == ({}, 2000)
    assert "1 rows for 2 devices" in caplog.text


def test_more_devices_than_can_be_numbered_become_a_plain_amount(outcome, caplog):
    found = outcome(k.node("n", {PPU: 400}), k.pod("a", {PPU: 300}), k.pod("b", {PPU: 101}))
    assert (type(found["a"]), type(found["b"])) == (Bind, Pending)
    assert f"{PPU}.count" in caplog.text


def test_priority_classes_and_limit_ranges_apply_to_manifests(claims):
    high = plain("PriorityClass", "high", "scheduling.k8s.io/v1", value=9)
    limit = {"type": "Container", "default": {"cpu": 2, "memory": 7}, "defaultRequest": {"cpu": 1}}
    limits = plain("LimitRange", "limits", spec={"limits": [limit]})
    first, second = claims(
        high, limits, k.pod("a"), k.pod("b", {"cpu": 4}, priorityClassName="high")
    ).values()
    assert (first.claim, first.priority, first.resources.amounts["cpu"]) == ("default/b", 9, 4000)
    assert second.resources.to_json() == {"cpu": 1, "memory": 7, "pods": 1}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "count"),
    [
        ("Deployment", {}, {}, 1),
        ("Deployment", {"replicas": 0}, {}, 0),
        ("StatefulSet", {"replicas": 12}, {}, 12),
        ("Job", {"parallelism": 4}, {}, 4),
        ("Job", {"parallelism": 4, "completions": 9}, {"succeeded": 7}, 2),
        ("Job", {"suspend": True}, {}, 0),
        ("Job", {}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
    ],
)
def test_a_workload_gives_the_pods_that_its_controller_would(claims, kind, spec, status, count):
    found = claims(workload(kind, "w", **spec) | {"status": status})
    assert list(found) == [f"default/w-{n}" for n in range(count)]


def test_a_dump_of_a_running_deployment_counts_no_pod_twice(claims):
    replicas, running = (
        workload("ReplicaSet", "web-5d4f", replicas=2),
        k.pod("web-5d4f-x", nodeName="n"),
    )
    replicas["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web"}]
    running["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-5d4f"}]
    found = claims(workload("Deployment", "web", replicas=2), replicas, running)
    assert list(found) == ["default/web-5d4f-x", "default/web-0"]


def test_each_pod_gets_its_own_claim_from_a_template(outcome):
    spec = {"spec": k.resource_claim("", k.exactly())["spec"]}
    template = plain("ResourceClaimTemplate", "one", "resource.k8s.io/v1", spec=spec)
    pod = k.pod("t", resourceClaims=[{"name": "c", "resourceClaimTemplateName": "one"}])
    supply = [k.node("n"), k.device_class(), k.resource_slice("n", 2)]
    found = outcome(*supply, template, workload("Deployment", "w", pod, replicas=3))
    assert [found[f"w-{n}"].allocations[0].devices[0].device for n in (0, 1)] == ["d0", "d1"]
    assert isinstance(found["w-2"], Pending)


def test_v1beta1_reads_like_v1(imported):
    current = [k.resource_slice("n", [k.device("d", rank=1)]), k.resource_claim("c", k.exactly(2))]
    older = [each | {"apiVersion": "resource.k8s.io/v1beta1"} for each in deepcopy(current)]
    older[0]["spec"]["devices"] = [{"name": "d", "basic": {"attributes": {"rank": {"int": 1}}}}]
    older[1]["spec"]["devices"]["requests"] = [{"name": "r0", **k.option(2)}]
    assert imported(*older, k.pod("a", claims=["c"])) == imported(
        *current, k.pod("a", claims=["c"])
    )


def test_a_tainted_device_is_not_offered(imported):
    tainted = k.device("bad") | {"taints": [{"key": "x", "effect": "NoSchedule"}]}
    [event] = imported(k.resource_slice("n", [tainted, k.device("good")]))
    assert [device.name for device in event.devices] == ["good"]


def test_an_allocation_carries_the_config_of_the_class_and_of_the_options_served(outcome):
    entries = [{"opaque": {"driver": k.DRIVER, "parameters": {"n": n}}} for n in range(3)]
    ppu, claim = (
        k.device_class(),
        k.resource_claim("c", k.first_available(k.option(2), k.option(1))),
    )
    ppu["spec"]["config"] = entries[:1]
    for_options = [entries[1] | {"requests": ["r0/o0"]}, entries[2] | {"requests": ["r0/o1"]}]
    claim["spec"]["devices"]["config"] = for_options
    bind = outcome(k.node("n"), k.resource_slice("n", 1), ppu, claim, k.pod("a", claims=["c"]))["a"]
    assert allocation_status(bind.allocations[0], claim, Cluster([ppu]))["devices"]["config"] == [
        {"source": "FromClass", "requests": ["r0/o1"], **entries[0]},
        {"source": "FromClaim", **for_options[1]},
    ]


def test_other_kinds_are_skipped_with_a_warning(imported, caplog):
    assert imported(plain("Service", "s"), plain("Job", "j", "batch.volcano.sh/v1alpha1")) == []
    assert "'Job', 'Service'" in caplog.text


def _places(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in parts:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from _places(item, (*path, key))


def test_a_wrong_value_anywhere_gives_events_or_a_one_line_error(imported):
    rng, refused = random.Random(1), 0
    for number in range(400):
        case = kube_cases.generate(1, number)
        objects = [*case["objects"], case["pod"], workload("Job", "j", deepcopy(case["pod"]))]
        *path, last = rng.choice(list(_places(objects)))
        holder = objects
        for key in path:
            holder = holder[key]
        holder[last] = rng.choice(
            (None, -1, 2**70, 0.5, "", "x\n" * 400, [], [None], {}, {"a": 1}, True)
        )
        try:
            imported(*objects)
        except TallyardError as error:
            assert "\n" not in str(error)
            refused += 1
    assert 0 < refused < 400
