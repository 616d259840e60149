"""Opaque data, shared cards, and the DRA of Kubernetes 1.37, on a real control plane and Kafka."""

import json
from contextlib import suppress

import pytest

from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import collection_path, minor_version
from rigs.waiting import wait_for
from tallyard.kubernetes.bridge.server.json_bodies import decode, encode
from tests.support.api_tap import devices_of
from tests.support.bridge import kill_at

pytestmark = pytest.mark.xdist_group("bridge")


def results(site, name):
    allocation = site.resource_claims()[name]["status"].get("allocation", {})
    return allocation.get("devices", {}).get("results", [])


def claiming(site, name, *requests):
    site.create(k.resource_claim(name, *requests))
    site.pod(name, claims=[name])


def report(site, name, condition):
    [result] = wait_for(lambda: results(site, name), "the allocation")
    said = {"type": condition, "status": "True", "reason": "Done", "message": "so it is"}
    status = {key: result[key] for key in ("driver", "pool", "device")}
    status["conditions"] = [said | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    site.plane.patch(
        k.resource_claim(name, namespace=site.name), {"status": {"devices": [status]}}, "status"
    )


def test_opaque_data_keeps_its_bytes_through_every_write(site):
    site.node("a", devices=2)
    site.send(type="pool", retry_ms=60_000)
    site.refuse_bindings()
    site.start()
    spelled = (
        '{"firmware": "\\u003e=2.1 \\u00e9", "ratio": 1.10, "id": 123456789012345678901234567890}'
    )
    for name in ("tuned", "refused"):
        claim = k.resource_claim(name, k.exactly(), namespace=site.name)
        claim["spec"]["devices"]["config"] = [{"opaque": {"driver": k.DRIVER, "parameters": "@"}}]
        claim["metadata"] |= {"labels": {"a": "b"}, "finalizers": []}
        site.plane.request(
            "POST", collection_path(claim), json.dumps(claim).replace('"@"', spelled)
        )
        site.pod(name, claims=[name])
    site.bound("tuned")
    site.waits("refused", "not today")
    report(site, "tuned", "Ready")  # A driver's write in JSON must find the same bytes.
    site.pod("joins", claims=["tuned"])
    site.bound("joins")
    site.pod("refused-too", claims=["tuned"])
    site.waits("refused-too", "not today")
    site.agree()
    stored = site.resource_claims()["tuned"]
    [config] = stored["status"]["allocation"]["devices"]["config"]
    assert config["opaque"]["parameters"] == json.loads(spelled)
    assert stored["metadata"]["labels"] == {"a": "b"}


@pytest.mark.parametrize(
    "spelled",
    [b'{"a":"caf\xe9}"}', rb'{"data":{"a":"\ud800"}}', b'{"a":1e-99999999999999999999}'],
    ids=["latin-1", "half a pair", "tiny"],
)
def test_opaque_data_that_cannot_be_parsed_is_carried_along(spelled):
    content = b'{"items":[{"n":1.50,"opaque":{"parameters":%s},"data":{}}]}' % spelled
    assert encode(decode(content)) == content


def test_a_claim_with_such_data_is_bound_and_holds_up_no_other(site):
    site.node("a", devices=3)
    site.start(kubeconfig=site.direct)
    deep = b'{"a":%s}' % (b"[" * 4000 + b"]" * 4000)
    for name, spelled in {"latin": b'{"owner": "Ren\xe9"}', "deep": deep}.items():
        claim = k.resource_claim(name, k.exactly(), namespace=site.name)
        claim["spec"]["devices"]["config"] = [{"opaque": {"driver": k.DRIVER, "parameters": "@"}}]
        content = json.dumps(claim).encode().replace(b'"@"', spelled)
        with suppress(RecursionError):  # in reading the answer
            site.plane.request("POST", collection_path(claim), content)
        site.pod(name, claims=[name])
    site.pod("plain", devices=1)
    for name in ("latin", "deep", "plain"):
        site.bound(name)


def test_taints_partitions_and_shared_capacity(site):
    node, halves = site.node("a"), {"whole": "80Gi", "half-0": "40Gi", "half-1": "40Gi"}
    parts = [
        k.device(name, kind=name[:4])
        | {"consumesCounters": [k.counters("card", "counterSet", memory=size)]}
        for name, size in halves.items()
    ]
    parts += [k.device("nic", {"memory": "96Gi"}, kind="nic") | {"allowMultipleAllocations": True}]
    parts += [k.device("plain", kind="plain")]
    counters = {"sharedCounters": [k.counters("card", memory="80Gi")], "nodeName": node}
    if minor_version() < 35:
        site.plane.create(k.resource_slice(node, parts, **counters))
    else:
        site.plane.create(k.resource_slice(node, parts, slices=2))
        site.plane.create(k.resource_slice(node, [], f"{node}-counters", slices=2, **counters))
    rule = site.plane.create(k.taint_rule(site.name, minor_version(), pool=node, device="plain"))
    site.start()

    def of_kind(kind, **fields):
        return k.exactly(1, f'device.attributes["{k.DRIVER}"].kind == "{kind}"', **fields)

    claiming(site, "half", of_kind("half"))
    site.bound("half")
    claiming(site, "whole", of_kind("whol"))
    claiming(site, "plain", of_kind("plain"))
    for number in range(3):
        claiming(site, f"share-{number}", of_kind("nic", capacity={"requests": {"memory": "40Gi"}}))
        site.bound(f"share-{min(number, 1)}")
    claiming(site, "other-half", of_kind("half"))
    site.bound("other-half")
    site.unbound("whole", "plain", "share-2")
    shares = [results(site, f"share-{number}")[0] for number in (0, 1)]
    assert [each["consumedCapacity"] for each in shares] == [{"memory": "40Gi"}] * 2
    assert shares[0]["shareID"] != shares[1]["shareID"]

    claiming(
        site,
        "tolerant",
        of_kind("plain", tolerations=[{"key": "example.com/repair", "operator": "Exists"}]),
    )
    site.bound("tolerant")
    assert results(site, "tolerant")[0]["tolerations"][0]["key"] == "example.com/repair"
    site.restart()
    site.plane.delete(rule)
    for name in ("half", "other-half", "share-0", "tolerant"):
        site.delete(name)
    for name in ("whole", "share-2", "plain"):
        site.bound(name)
    site.agree()


def test_a_pod_is_bound_once_its_device_reports_and_starts_again_if_that_fails(site):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
    node = site.node("a")
    site.plane.create(k.resource_slice(node, [k.device("d") | conditions]))
    site.send(type="pool", retry_ms=50)
    site.start("--concurrency=1")
    claiming(site, "remote", k.exactly())
    site.told("remote", "WaitingToBind", "to report Attached")
    site.unbound("remote")
    report(site, "remote", "Failed")
    site.told("remote", "FailedScheduling", "reports Failed: so it is")
    wait_for(lambda: site.tap.steps("remote").count("allocate") == 2, "the second attempt")
    site.restart()
    assert results(site, "remote")[0]["bindingConditions"] == ["Attached"]
    report(site, "remote", "Attached")
    site.bound("remote")
    site.agree()


def test_a_kill_after_any_write_for_an_extended_resource(site):
    resource, node = f"example.com/{site.name}", site.node("a", devices=10)
    served = k.device_class(site.name)
    served["spec"]["extendedResourceName"] = resource
    site.plane.create(served)
    site.send(type="pool", retry_ms=60_000)
    site.refuse_bindings()
    site.start()
    for name, step in [
        ("p0", "name"),
        ("p1", "make"),
        ("p3", "protect"),
        ("refused-0", "deallocate"),
        ("p2", "allocate"),
    ]:
        killed = kill_at(site, step, name)
        site.pod(name, {resource: "2"})
        wait_for(killed.copy, f"the write {step}")
        site.restart()
    for name in ("p0", "p1", "p2", "p3"):
        assert site.bound(name) == node
        status = site.pods()[name]["status"]["extendedResourceClaimStatus"]
        assert [each["resourceName"] for each in status["requestMappings"]] == [resource]
        assert len(devices_of(site.resource_claims()[status["resourceClaimName"]])) == 2
    assert len(site.resource_claims()) == 5
    site.agree()


def test_a_request_for_shared_memory_fits_in_one_card(site):
    site.node("a", {"aliyun.com/gpu-count": "2", "aliyun.com/gpu-mem": "32"})
    site.start()
    for name, size in {"first": "10", "second": "10", "third": "10", "small": "6"}.items():
        site.pod(name, {"aliyun.com/gpu-mem": size})
    site.bound("small")
    site.restart()
    site.unbound("third")

    def said(name, key):
        return site.pods()[name]["metadata"]["annotations"][f"ALIYUN_COM_GPU_MEM_{key}"]

    assert sorted(said(name, "IDX") for name in ("first", "second")) == ["0", "1"]
    assert [said("small", key) for key in ("POD", "DEV", "ASSIGNED")] == ["6", "16", "false"]
    assert int(said("small", "ASSUME_TIME")) > 10**18
    card = said("second", "IDX")
    site.delete("second")
    site.bound("third")
    assert said("third", "IDX") == card
    site.agree()
