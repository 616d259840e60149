"""Pods that Tallyard binds and revokes, under a real kubelet. Needs root; exits 1 on a failure."""

import shutil
import sys
import time
from contextlib import ExitStack, suppress

import psutil

from load.common.kubernetes import bridge, warm_worker
from load.kubelet.machine import IMAGE, NODE, PROGRAMS, start_node
from load.kubelet.sandbox import private_machine
from rigs.kubernetes import objects as k
from rigs.kubernetes.control_plane import ApiError, ControlPlane

CARDS = "example.com/cards"
UNTIL_STOPPED = "trap 'exit 0' TERM; while :; do /busybox sleep 0.2; done"


def pod(name, script, cards=2, **fields):
    """The node has two cards, and its kubelet refuses a pod for which too few are free."""
    command = ["/busybox", "sh", "-c", script, f"script-of-{name}"]
    container = k.container(
        limits={CARDS: str(cards)}, image=IMAGE, imagePullPolicy="Never", command=command
    )
    spec = {"hostNetwork": True, "restartPolicy": "Never", "terminationGracePeriodSeconds": 5}
    return k.pod(name, containers=[container], **spec | fields)


def is_running(name):
    return any(
        f"script-of-{name}" in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])
    )


def try_pods(plane):
    def stored(found):
        with suppress(ApiError):
            return plane.read(found)

    def until(what, condition):
        start = time.monotonic()
        plane.wait_until(condition, what, 120)
        print(f"{what}, after {time.monotonic() - start:.1f} s", flush=True)

    def status(found):
        return plane.read(found)["status"]

    until("the kubelet has registered", lambda: stored(k.node(NODE)))
    cards = {listing: {CARDS: "2"} for listing in ("capacity", "allocatable")}
    plane.patch(k.node(NODE), {"status": cards}, "status")

    job = plane.create(pod("job", "exit 0"))
    until("a pod was bound, ran and completed", lambda: status(job)["phase"] == "Succeeded")

    guest = plane.create(pod("guest", UNTIL_STOPPED, labels={"tallyard.io/tier": "lent"}))
    until("a lent pod runs on the cards that came free", lambda: is_running("guest"))
    plane.create(k.plain("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000))
    urgent = plane.create(
        pod("urgent", UNTIL_STOPPED, priorityClassName="urgent", activeDeadlineSeconds=8)
    )
    until("a pod of higher priority runs on them", lambda: is_running("urgent"))
    if is_running("guest"):
        raise SystemExit("the revoked pod still runs")
    until("the revoked pod is stopped and gone", lambda: not stored(guest))

    last = plane.create(pod("last", "exit 0"))
    until(
        "the kubelet has enforced a deadline",
        lambda: status(urgent).get("reason") == "DeadlineExceeded",
    )
    until(
        "the pod that waited for that has completed", lambda: status(last)["phase"] == "Succeeded"
    )
    for found in (job, urgent, last):
        plane.request("DELETE", f"/api/v1/namespaces/default/pods/{found['metadata']['name']}")
    until(
        "no container is left",
        lambda: (
            not any(p.name() == "busybox" and p.status() != "zombie" for p in psutil.process_iter())
        ),
    )


def main():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        raise SystemExit(f"not on the PATH: {', '.join(missing)}")
    with (
        private_machine(),
        warm_worker(None) as (kafka, _),
        ControlPlane() as plane,
        ExitStack() as stack,
    ):
        start_node(plane, stack)
        stack.enter_context(bridge(plane, kafka))
        try:
            try_pods(plane)
        except TimeoutError:
            print(plane.log("kubelet")[-4000:], plane.log("bridge"), file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
