"""Kills, lost answers, a restarted API server and a second bridge: nothing leaks or is doubled."""

import signal
import threading
import time

import pytest

from rigs.kubernetes import objects as k
from rigs.waiting import wait_for
from tallyard.model.commands import Prebind, Unreserve
from tests.support.api_tap import Answer
from tests.support.bridge import PPU, kill_at

pytestmark = pytest.mark.xdist_group("bridge")


def test_a_kill_after_any_write_of_a_binding(site):
    site.node("a", {PPU: "4"}, devices=4)
    site.start()
    for step, lands in [
        ("protect", False),
        ("protect", True),
        ("allocate", True),
        ("binding", True),
    ]:
        name = f"{step}-{lands}".lower()
        killed = kill_at(site, step, name, lands)
        site.pod(name, {PPU: "1"}, devices=1)
        wait_for(killed.copy, f"the write {step}")
        site.restart()
        site.bound(name)
        site.agree()
        assert [site.tap.steps(name).count(each) for each in ("allocate", "binding")] == [1, 1]
    site.pod("one-too-many", devices=1)
    site.waits("one-too-many", "capacity")


def test_a_kill_after_any_write_of_an_unreserve(site):
    site.node("a", devices=2)
    site.send(type="pool", retry_ms=60_000)
    site.refuse_bindings()
    site.start()
    for step, lands in [("condition", True), ("deallocate", False), ("deallocate", True)]:
        name = f"refused-{step}-{lands}".lower()
        killed = kill_at(site, step, name, lands)
        site.pod(name, devices=2)
        wait_for(killed.copy, f"the write {step}")
        site.restart()
        site.agree()
        assert site.tap.steps(name)[-1] in ("deallocate", "unprotect")
        site.delete(name)
    site.pod("next", devices=2)
    site.bound("next")
    site.agree()


@pytest.mark.parametrize("lands", [True, False], ids=["landed", "under way"])
def test_an_allocation_outlives_its_bridge_and_its_prebind(site, lands):
    site.node("a", devices=1)
    site.pod("holder", devices=1)
    site.start()
    site.bound("holder")
    for name in ("first", "second"):
        site.pod(name, devices=1)
        site.waits(name, "capacity")
    killed = kill_at(site, "allocate", "first", lands)
    site.delete("holder")
    [write] = wait_for(killed.copy, "the allocation")

    # With no bridge, the ledger gives the device to the second pod.
    site.send(type="pool", retry_ms=60_000)
    site.send(type="ack", claim=f"{site.name}/first", attempt=1, step="prebind", ok=False)
    assert site.commands(Prebind)[-1].claim == f"{site.name}/second"
    site.send(type="pool", retry_ms=100)
    site.restart()
    site.bound("second")
    assert write.forward().status == 409
    site.agree()


def test_a_grant_is_checked_against_what_happened_without_a_bridge(site):
    nodes = [site.node(name, {PPU: "1"}, {"own": name}) for name in "abc"]
    site.send(type="pool", retry_ms=50)
    killed = threading.Event()
    site.tap.on_write = lambda write: killed.wait(120) and None
    site.start()
    for name in "abc":
        site.pod(name, {PPU: "1"}, nodeSelector={"own": name})
    wait_for(lambda: [claim.bound for claim in site.ledger().claims.values()] == [True] * 3)
    site.bridges[-1].kill()
    killed.set()

    site.pod("theirs", {PPU: "1"}, schedulerName="other", nodeName=nodes[0])
    site.plane.patch(k.node(nodes[1]), {"spec": {"unschedulable": True}})
    site.delete("c")
    site.pod("c", {PPU: "2"})
    site.tap.on_write = lambda write: write.forward()
    site.restart()
    site.waits("a", f"no longer has enough {PPU}")
    site.waits("b", "no longer admits it")
    site.waits("c", "capacity")
    site.agree()


def test_writes_without_an_answer_and_overload(site):
    site.node("a", {PPU: "4"}, devices=4)
    site.start()
    seen, tries = set(), []

    def misbehave(write):
        is_first = (write.step, write.name) not in seen
        seen.add((write.step, write.name))
        if write.name == "landed":
            write.forward()
            return Answer(504, b"{}") if write.step == "allocate" else None
        if write.name == "lost" and is_first:
            return None
        if (write.step, write.name) == ("binding", "throttled"):
            tries.append(time.monotonic())
            if is_first:
                return Answer(429, b"{}", (("Retry-After", "1"),))
        return write.forward()

    site.tap.on_write = misbehave
    for name in ("landed", "lost", "throttled"):
        site.pod(name, {PPU: "1"}, devices=1)
        site.told(name, "Scheduled")
        assert site.tap.steps(name) == ["protect", "allocate", "binding"]
    assert tries[1] - tries[0] >= 1
    assert not site.commands(Unreserve)

    # A Binding that hangs somewhere cannot land once the attempt has been given up.
    site.send(type="pool", retry_ms=60_000)
    hanging = []
    site.tap.on_write = lambda w: hanging.append(w) if w.step == "binding" else w.forward()
    site.pod("hanging", {PPU: "1"})
    wait_for(lambda: site.commands(Unreserve))
    assert {write.forward().status for write in hanging} == {409}
    site.agree()


def test_one_bridge_is_active(site):
    site.node("a", devices=3)
    first = site.start("--lease-seconds=3")
    second = site.start(until="standing by")
    site.pod("p1", devices=1)
    site.bound("p1")

    first.process.send_signal(signal.SIGSTOP)
    site.pod("p2", devices=1)
    second.wait_for_line("ready")
    site.bound("p2")
    first.process.send_signal(signal.SIGCONT)
    first.wait_for_line("lost Lease")

    # The second's Lease would last two minutes, if it did not give it up.
    second.process.terminate()
    assert second.process.wait(60) == 0
    site.pod("p3", devices=1)
    site.bound("p3")
    site.agree()
    # A renewal that is late brings one more take-over, and that may write a finalizer again.
    steps = [step for step, _ in site.tap.landed if step in ("allocate", "binding")]
    assert steps == ["allocate", "binding"] * 3


def test_a_pool_serves_one_scheduler_name(site):
    site.node("a")
    first = site.start()
    second = site.start(f"--scheduler-name={site.name}-2", until="a --pool of its own")
    site.pod("second", schedulerName=f"{site.name}-2")
    site.pod("first")
    site.bound("first")
    assert site.node_of("second") is None and "ready" not in second.log()

    first.process.terminate()
    site.bound("second")
    site.agree()


def test_the_api_server_restarts_and_the_watches_are_too_old(site):
    gone = site.node("gone", {PPU: "1"})
    site.node("a", devices=4)
    bridge = site.start()
    site.pod("deleted", devices=2)
    site.bound("deleted")
    site.pod("waiting", devices=3)
    site.waits("waiting", "capacity")
    reached, restarted = threading.Event(), threading.Event()

    def cut(write):
        answer = write.forward()
        if write.step != "allocate" or reached.is_set():
            return answer
        reached.set()
        restarted.wait(120)
        return None

    site.tap.on_write = cut
    site.pod("under-way", devices=1)
    assert reached.wait(120)
    site.tap.is_deaf = True
    site.delete("deleted")
    site.plane.delete(k.node(gone))
    wait_for(lambda: not site.resource_claims()["deleted"]["metadata"].get("finalizers"))
    site.plane.restart_api_server()
    site.tap.is_deaf = False
    restarted.set()

    bridge.wait_for_line("the watch of pods is too old (410)")
    site.bound("waiting"), site.bound("under-way")
    wait_for(lambda: gone not in site.ledger().nodes)
    site.agree()
