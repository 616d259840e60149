"""What objects become. The oracle's cases cover which nodes are feasible."""

import json
import random
from copy import deepcopy

import pytest

from rigs.kubernetes import objects as k
from rigs.kubernetes.differential import cases as kube_cases
from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.kubernetes.cluster import Cluster
from tallyard.kubernetes.devices.claims import allocation_status
from tallyard.kubernetes.importing import import_files
from tallyard.model.commands import Bind, Pending, Reject
from tallyard.model.events import Claim

PPU = "alibabacloud.com/ppu"
ACK_GROUP = "pod-group.scheduling.sigs.k8s.io"
KOORDINATOR = "gang.scheduling.koordinator.sh"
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
        ({"schedulingGates": [{"name": "example.com/quota"}]}, "example.com/quota"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "loose"}}]}, "'loose' is unbound"),
        ({"volumes": [{"name": "tmp", "ephemeral": {}}]}, "'a-tmp' does not exist"),
        ({"volumes": [{"name": "disk", "iscsi": {"lun": 1}}]}, "iscsi"),
        ({"claims": ["absent"]}, "'absent' does not exist"),
        ({"claims": ["huge"]}, "limit of 32"),
        ({"claims": ["later"]}, "spec.devices.requests.exactly.derivedAttributes"),
        ({"placement": {"rack": 1}}, "'spec.placement'"),
        ({"affinity": {"rackAffinity": {"rack": 1}}}, "spec.affinity.rackAffinity"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "absent"}}, "'absent' does not exist"),
        ({"volumes": k.mounts("local")}, "no node has or can provision a volume"),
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
        k.resource_claim("later", k.exactly(derivedAttributes=[{"name": "a/b"}])),
        k.storage_class("local"),
        k.volume_claim("local", "local"),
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


def test_a_claim_leaves_the_shareable_volume_to_the_claim_that_needs_it(outcome):
    many = ["ReadWriteMany"]
    volumes = [k.volume("a", "s", accessModes=["ReadWriteOnce", *many]), k.volume("b", "s")]
    claims = [k.volume_claim("own", "s", "1Gi"), k.volume_claim("shared", "s", accessModes=many)]
    pod = k.pod("p", volumes=k.mounts("own", "shared"))
    assert isinstance(outcome(k.node("n"), k.storage_class("s"), *volumes, *claims, pod)["p"], Bind)


def test_a_claim_keeps_a_volume_that_is_marked_as_bound_before_the_claim_is(outcome):
    claim = k.volume_claim("data", "s")
    claim["metadata"]["uid"] = "u"
    owner = {"namespace": "default", "name": "data", "uid": "u"}
    volume = k.volume("v", "s", reach=k.labelled("disk", "here"), claimRef=owner)
    volume["status"] = {"phase": "Bound"}
    nodes = k.node("n1"), k.node("n2", labels={"disk": "here"})
    pod = k.pod("p", volumes=k.mounts("data"))
    assert outcome(*nodes, k.storage_class("s"), volume, claim, pod)["p"].node == "n2"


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


@pytest.mark.parametrize(
    ("of_device", "of_slice", "named"),
    [
        ({"nodeAllocatableResources": {"cpu": {}}}, {}, "spec.devices.nodeAllocatableResources"),
        ({"attributes": {"ports": {"ints": [1]}}}, {}, "spec.devices.attributes.*.ints"),
        ({}, {"skipNodeOperations": ["*"]}, "spec.skipNodeOperations"),
    ],
)
def test_a_device_with_an_unknown_field_is_not_given_out(
    outcome, caplog, of_device, of_slice, named
):
    listed = k.resource_slice("n", [k.device("d") | of_device], nodeName="n", **of_slice)
    claim = k.resource_claim("c", k.exactly(tolerations=[{"operator": "Exists"}]))
    found = outcome(k.node("n"), k.device_class(), listed, claim, k.pod("a", claims=["c"]))
    assert isinstance(found["a"], Pending) and named in caplog.text


def test_a_pod_that_is_resized_as_a_whole_holds_the_larger_size(claims):
    pod = k.pod("a", nodeName="n", resources={"requests": {"cpu": "1"}})
    shrinking = pod | {"status": {"resources": {"requests": {"cpu": "3"}}}}
    assert claims(shrinking)["default/a"].resources.amounts["cpu"] == 3000


@pytest.mark.parametrize(
    ("version", "spec", "fields"),
    [
        (
            "scheduling.volcano.sh/v1beta1",
            {"minMember": 3},
            {"annotations": {"scheduling.k8s.io/group-name": "g"}},
        ),
        (
            "scheduling.x-k8s.io/v1alpha1",
            {"minMember": 3},
            {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        ),
        ("scheduling.sigs.k8s.io/v1alpha1", {"minMember": 3}, {"labels": {ACK_GROUP: "g"}}),
        (
            "scheduling.k8s.io/v1beta1",
            {"schedulingPolicy": {"gang": {"minCount": 3}}},
            {"schedulingGroup": {"podGroupName": "g"}},
        ),
        (
            "unused/v1",
            {},
            {"labels": {f"{ACK_GROUP}/name": "g", f"{ACK_GROUP}/min-available": "3"}},
        ),
        (
            "unused/v1",
            {},
            {"annotations": {f"{KOORDINATOR}/name": "g", f"{KOORDINATOR}/min-available": "3"}},
        ),
    ],
)
def test_pod_groups_are_gangs(claims, version, spec, fields):
    gang = claims(plain("PodGroup", "g", version, spec=spec), k.pod("a", **fields))[
        "default/a"
    ].gang
    assert (gang.name, gang.size) == ("default/g", 3) and gang.max > 3


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_volcanos_hard_topology_is_not_ignored(claims, mode):
    spec = {"minMember": 2, "queue": "q", "networkTopology": {"mode": mode}}
    member = k.pod("a", annotations={"scheduling.k8s.io/group-name": "g"})
    [claim] = claims(
        plain("PodGroup", "g", "scheduling.volcano.sh/v1beta1", spec=spec), member
    ).values()
    assert ("spec.networkTopology" in (claim.blocked or "")) == (mode == "hard")


@pytest.mark.parametrize(
    ("size", "pods", "room", "bound"),
    [
        (2, "a0 a1 m0", 2, "a0 m0"),
        (2, "a0 a1 m0", 3, "a0 a1 m0"),
        (2, "a0 a1", 3, ""),
        (3, "a0 a1 a2 m0", 3, "a0 a1 m0"),
        (3, "a0 a1 a2", 3, ""),
        (1, "a0 a1", 3, "a0 a1"),  # The minimums exceed `minMember`, so Volcano ignores them.
    ],
)
def test_a_volcano_gang_starts_only_with_each_tasks_minimum(outcome, size, pods, room, bound):
    spec = {"minMember": size, "minTaskMember": {"a": 1, "m": 1}}
    group = {"scheduling.k8s.io/group-name": "g"}
    found = outcome(
        k.node("n", {PPU: room}),
        plain("PodGroup", "g", "scheduling.volcano.sh/v1beta1", spec=spec),
        *(
            k.pod(name, {PPU: 1}, annotations=group | {"volcano.sh/task-spec": name[0]})
            for name in pods.split()
        ),
    )
    assert sorted(name for name in found if type(found[name]) is Bind) == bound.split()
    assert bound or "spec.minTaskMember" in found[pods.split()[-1]].detail


@pytest.mark.parametrize("least", [{}, {f"{ACK_GROUP}/min-available": "0"}])
def test_acks_label_without_a_minimum_makes_no_gang(claims, least):
    [claim] = claims(k.pod("a", labels={f"{ACK_GROUP}/name": "g"} | least)).values()
    assert (claim.gang, claim.blocked) == (None, None)


def test_a_namespace_lists_the_roles_of_its_pods(claims):
    team = plain("Namespace", "team")
    team["metadata"]["annotations"] = {"tallyard.io/roles": "eng/ml, spare"}
    roles = {"child": "eng/ml/x", "own": "team/x", "parent": "eng", "alike": "spared"}
    pods = [
        k.pod(n, namespace="team", annotations={"tallyard.io/role": r}) for n, r in roles.items()
    ]
    pinned = k.pod("pinned", namespace="team", nodeName="n", labels={"tallyard.io/role": "eng"})
    found = {name[5:]: (c.role, bool(c.blocked)) for name, c in claims(team, pinned, *pods).items()}
    refused = {"parent": ("team", True), "alike": ("team", True), "pinned": ("team", False)}
    assert found == {"child": ("eng/ml/x", False), "own": ("team/x", False)} | refused


def test_a_running_pod_keeps_its_shared_card(outcome):
    node = k.node("n", {"aliyun.com/gpu-count": 2, "aliyun.com/gpu-mem": 32})
    on_first = {"annotations": {"ALIYUN_COM_GPU_MEM_IDX": "0"}, "nodeName": "n"}
    sizes = {"a": 8, "b": 9, "c": 6}
    pods = [k.pod(name, {"aliyun.com/gpu-mem": size}) for name, size in sizes.items()]
    found = outcome(node, k.pod("old", {"aliyun.com/gpu-mem": 9}, **on_first), *pods)
    assert [found[name].allocations[0].devices[0].device for name in "ac"] == ["1", "0"]
    assert isinstance(found["b"], Pending)


def test_init_containers_borrow_the_devices_of_an_extended_resource(outcome):
    served = k.device_class()
    served["spec"]["extendedResourceName"] = PPU
    inits = [k.container(f"i{count}", limits={PPU: count}) for count in (1, 4, 3)]
    pod = k.pod("a", {PPU: 2}, initContainers=inits)
    bind = outcome(k.node("n"), served, k.resource_slice("n", 4), pod)["a"]
    assert len(bind.allocations[0].devices) == 4 and PPU not in bind.resources.amounts


def test_a_pod_goes_only_where_its_kubelet_feature_is_declared(outcome):
    nodes = [k.node(name) for name in "abc"]
    nodes[1]["status"]["declaredFeatures"] = ["UserNamespacesHostNetworkSupport"]
    assert outcome(*nodes, k.pod("p", hostNetwork=True, hostUsers=False))["p"].node == "b"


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
        case = deepcopy(kube_cases.generate(1, number))  # Cases share parts with later ones.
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
