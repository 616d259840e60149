"""The bridge with Dynamic Resource Allocation, on a real control plane and Kafka."""

import threading
import time

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tallyard.model.commands import Revoke, Unreserve
from tests.support.api_tap import devices_of

pytestmark = pytest.mark.xdist_group("bridge")

FINALIZER = "resource.kubernetes.io/delete-protection"


def test_a_pod_from_a_template_is_bound_and_its_devices_come_free(site):
    node = site.node("a")
    sizes = ("48Gi", "96Gi", "96Gi")
    cards = [k.device(f"d{n}", {"memory": size}) for n, size in enumerate(sizes)]
    site.plane.create(k.resource_slice(node, cards))
    large = f'device.capacity["{k.DRIVER}"].memory.isGreaterThan(quantity("64Gi"))'
    claim = k.resource_claim("cards", k.exactly(2, large))
    site.create(claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}})
    site.start()
    from_template = [{"name": "cards", "resourceClaimTemplateName": "cards"}]

    pod = site.pod("first", resourceClaims=from_template)
    assert site.bound("first") == node
    [(name, made)] = site.resource_claims().items()
    assert devices_of(made) == {(node, "d1"), (node, "d2")}
    assert made["metadata"]["finalizers"] == [FINALIZER]
    assert made["status"]["allocation"]["nodeSelector"] == k.only_on(node)
    user = {"resource": "pods", "name": "first", "uid": pod["metadata"]["uid"]}
    assert made["status"]["reservedFor"] == [user]
    site.agree()
    assert site.tap.steps(name, "first") == ["protect", "allocate", "binding"]

    site.pod("second", resourceClaims=from_template)
    site.waits("second", "capacity")
    site.delete("first")
    assert site.bound("second") == node
    site.agree()


def test_a_refused_binding_unreserves(site):
    site.node("a", devices=2)
    site.send(type="pool", retry_ms=60_000)
    site.refuse_bindings()
    site.start()
    site.pod("refused", devices=2)
    site.waits("refused", "not today")
    site.agree()
    undone = ["protect", "allocate", "condition", "deallocate", "unprotect"]
    assert site.tap.steps("refused") == undone
    assert [command.reason for command in site.commands(Unreserve)] == ["failed"]
    site.pod("next", devices=2)
    site.bound("next")

    # Of a shared claim, only the pod's own reservation is taken back.
    site.pod("refused-sharer", claims=["next"])
    site.waits("refused-sharer", "not today")
    site.agree()
    assert site.tap.steps("next") == ["protect", "allocate", "binding", "allocate", "allocate"]


def test_shared_claims_and_those_of_others(site):
    a, b = site.node("a", devices=2), site.node("b", devices=2)
    theirs = site.create(k.allocated(k.resource_claim("theirs", k.exactly(2)), a, ["d0", "d1"]))
    site.start()
    site.create(k.resource_claim("shared", k.exactly(2)))
    sharers = [site.pod(f"p{n}", claims=["shared"])["metadata"]["name"] for n in range(6)]
    assert {site.bound(name) for name in sharers} == {b}

    site.pod("late", devices=2)
    site.waits("late", "capacity")
    for name in sharers[1:]:
        site.delete(name)
    wait_for(lambda: len(site.ledger().claims) == 2)
    assert site.node_of("late") is None
    site.plane.delete(theirs)
    assert site.bound("late") == a
    site.agree()

    # An allocation that nobody uses pins its pod to a cordoned node, so it is cleared.
    cordoned = site.node("c", devices=1, unschedulable=True)
    left = k.allocated(k.resource_claim("left", k.exactly(1)), cordoned, ["d0"])
    site.create(left | {"metadata": {"name": "left", "finalizers": [FINALIZER]}})
    site.delete("p0")
    site.pod("pinned", claims=["left"])
    assert site.bound("pinned") == b
    site.agree()


def test_lent_devices_are_taken_back_with_one_eviction(site):
    site.node("a", devices=2)
    site.send(type="role", role="owner", guarantee={k.DRIVER: 1})
    site.start()
    for name in ("older", "newer"):
        site.pod(name, devices=1, labels={"tallyard.io/tier": "lent"})
        site.bound(name)
    site.pod("owner", devices=1, labels={"tallyard.io/role": "owner"})
    site.told("newer", "Evicted")
    # Until the controller-manager deallocates, the device is neither free nor lost to the owner.
    with site.controllers_stopped():
        site.delete("newer")
        time.sleep(6)
    site.bound("owner")
    assert {command.claim for command in site.commands(Revoke)} == {f"{site.name}/newer"}
    site.agree()


def test_devices_of_a_write_under_way_go_to_nobody_else(site):
    """The ledger frees them when it gives the prebind up, and the write may land after that."""
    site.node("a", devices=1)
    site.send(type="pool", retry_ms=60_000)
    held, go_on = threading.Event(), threading.Event()

    def hold(write):
        if (write.step, write.name) == ("allocate", "slow"):
            held.set()
            go_on.wait(120)
        return write.forward()

    site.tap.on_write = hold
    site.start()
    site.pod("slow", devices=1)
    assert held.wait(120)
    site.send(type="ack", claim=f"{site.name}/slow", attempt=1, step="prebind", ok=False)
    assert site.commands(Unreserve)
    site.send(type="pool", retry_ms=100)
    site.pod("eager", devices=1)
    site.told("eager", "FailedScheduling", f"is allocated to ResourceClaim {site.name}/slow")
    go_on.set()
    site.bound("eager")
    site.agree()
