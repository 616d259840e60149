"""Plays Kubernetes cases: objects to apply, and `Expect`, `Delete`, `Send` and `Restart` steps.

All share one cluster, which is emptied after each, and one bridge with the rights of deploy/.
"""

import json
import re
import uuid
from contextlib import suppress
from fnmatch import fnmatch

from rigs.checkout import TALLYARD
from rigs.kafka import flags
from rigs.kubernetes import objects as k
from rigs.kubernetes.bridge import Bridge
from rigs.kubernetes.control_plane import ApiError, collection_path, object_path
from rigs.waiting import PATIENCE_SECONDS, wait_for
from tallyard.client import BlockingClient
from tests.support.bridge import install, namespace

_OWN = "tallyard"
_COUNTED = {
    "exist": ["metadata", "name"],
    "bound": ["spec", "nodeName"],
    "evicted": ["metadata", "deletionTimestamp"],
}
_HOLDS = {
    "are": lambda got, wanted: sorted(got, key=repr) == sorted(wanted, key=repr),
    "distinct": lambda got, wanted: len(set(got)) == wanted,
    "match": lambda got, wanted: got and all(re.search(wanted, str(each)) for each in got),
    "lack": lambda got, wanted: not any(re.search(wanted, str(each)) for each in got),
}
_MAKERS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "ReplicaSet": "apps/v1",
}
_MADE_BY_OTHERS = _MAKERS | {
    "Pod": "v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "PersistentVolumeClaim": "v1",
}
"""Kinds that a case need not name to leave some behind."""


class Stage:
    patience = PATIENCE_SECONDS

    def __init__(self, plane, kafka, directory):
        self._plane, self._kafka, self._directory = plane, kafka, directory
        self._kubeconfig = plane.write_kubeconfig("bridge", install(plane))
        self._bridge = None
        self._versions = {}

    def close(self):
        if self._bridge:
            self._bridge.process.terminate()
            self._bridge.process.wait()
            self._bridge = None

    def play(self, *steps):
        self._bridge = self._bridge or self._start()
        self._versions = dict(_MADE_BY_OTHERS)
        try:
            for step in steps:
                if step["kind"] == "Expect":
                    self._expect(step)
                elif step["kind"] == "Delete":
                    self._delete(step["of"], step.get("gracePeriodSeconds", 0))
                elif step["kind"] == "Restart":
                    self.close()
                    self._bridge = self._start()
                elif step["kind"] == "Send":
                    with BlockingClient(self._kafka) as client:
                        client.send(*(event | {"pool": self._pool} for event in step["events"]))
                elif step["kind"] != "Case":
                    self._apply(step, steps[0].get("spacedJson"))
        finally:
            self._empty(made_pods=any(step["kind"] in _MAKERS for step in steps))
            log = self._bridge.log()
            if "Traceback" in log or any(step["kind"] == "Send" for step in steps):
                self.close()
        assert "Traceback" not in log, log

    def events(self, prefix):
        """The messages of all Events so far about objects whose names begin with this."""
        found = self._plane.get("/api/v1/events")["items"]
        return [e["message"] for e in found if e["involvedObject"]["name"].startswith(prefix)]

    def _empty(self, made_pods):
        # A controller that lags would replace the pods of an owner that has already gone.
        if made_pods:
            self._plane.stop("kube-controller-manager")
        self._versions.pop("Namespace", None)
        wait_for(lambda: not [o for kind in self._versions for o in self._delete(f"{kind}/*")])
        if made_pods:
            self._plane.start_controllers()

    def _start(self):
        self._pool = uuid.uuid4().hex[:8]
        command = [*TALLYARD, "kubernetes", *flags(self._kafka), f"--pool={self._pool}"]
        command += [f"--kubeconfig={self._kubeconfig}", f"--lease-namespace={_OWN}"]
        log = self._directory / f"{self._pool}.log"
        return Bridge([*command, "--lease-seconds=120"], log).wait_for_line("ready")

    def _apply(self, found, is_spaced):
        def send(method, path, body):
            text = json.dumps(body) if is_spaced else _as_kubectl_spells(body)
            kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
            self._plane.request(method, f"{path}?fieldValidation=Strict", text, kind)

        self._versions[found["kind"]] = found["apiVersion"]
        wait_for(lambda: self._get(collection_path(found)), f"the API to serve {found['kind']}")
        if name := found["metadata"].get("namespace"):
            with suppress(ApiError):
                self._plane.create(namespace(name))
        if self._get(object_path(found)):
            send("PATCH", object_path(found), found)
        else:
            send("POST", collection_path(found), found)
        if found["kind"] == "PriorityClass":
            self._plane.wait_for_priority_class(found["metadata"]["name"])
        if "status" in found:
            send("PATCH", f"{object_path(found)}/status", {"status": found["status"]})

    def _expect(self, step):
        """The checks must come true, and still be so when two later pods have been bound."""

        def faults():
            return [fault for check in step["that"] for fault in self._faults(check)]

        self._probe()
        with suppress(AssertionError):
            wait_for(lambda: not faults(), seconds=self.patience)
        self._probe(), self._probe()
        assert not faults(), (step["step"], _values(self._find("Pod/*"), ["status", "conditions"]))

    def _probe(self):
        fields = {"schedulerName": "tallyard", "tolerations": [{"operator": "Exists"}]}
        probe = self._plane.create(k.pod(uuid.uuid4().hex, namespace=_OWN, **fields))

        def is_bound():
            assert self._bridge.process.poll() is None, self._bridge.log()
            return "nodeName" in self._plane.read(probe)["spec"]

        wait_for(is_bound, "an empty pod to be bound")
        self._plane.delete(probe)

    def _faults(self, check):
        if not (found := self._find(check["of"])):
            yield f"there is no {check['of']}"
        for test in check.keys() - {"of", "at"}:
            got = _values(found, _COUNTED.get(test) or check["at"])
            if not (
                len(got) == check[test] if test in _COUNTED else _HOLDS[test](got, check[test])
            ):
                yield f"{check['of']} has {got}, against {test}: {check[test]}"

    def _find(self, pattern):
        kind, _, names = pattern.partition("/")
        typed = {"apiVersion": self._versions[kind], "kind": kind}
        listed = self._get(collection_path(typed).replace("/namespaces/default", "")) or {}
        return [
            found | typed
            for found in listed.get("items") or ()
            if fnmatch(name := found["metadata"]["name"], names) and not name.startswith("system-")
        ]

    def _delete(self, pattern, grace=0):
        """Returns what there was."""
        for each in (found := self._find(pattern)):
            with suppress(ApiError):
                self._plane.request(
                    "DELETE",
                    object_path(each),
                    {"gracePeriodSeconds": grace, "propagationPolicy": "Background"},
                )
                if each["metadata"].get("finalizers") and "Definition" not in each["kind"]:
                    self._plane.patch(each, {"metadata": {"finalizers": None}})
        return found

    def _get(self, path):
        try:
            return self._plane.get(path)
        except ApiError as error:
            if error.status not in (404, 429):
                raise
            return None


def _values(found, path):
    """A list on the path stands for each of its items."""
    if isinstance(found, list):
        return [value for each in found for value in _values(each, path)]
    if not path:
        return [found]
    return _values(found[path[0]], path[1:]) if isinstance(found, dict) and path[0] in found else []


def _as_kubectl_spells(body):
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return re.sub("[<>&]", lambda sign: f"\\u{ord(sign[0]):04x}", text)
