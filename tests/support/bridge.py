"""One test's share of a control plane: a namespace, nodes, a pool and bridges of its own."""

import asyncio
import json
import uuid
from contextlib import contextmanager

import yaml

from rigs.checkout import ROOT, TALLYARD
from rigs.kafka import flags
from rigs.kubernetes import objects as k
from rigs.kubernetes.bridge import Bridge
from rigs.kubernetes.control_plane import ApiError, collection_path
from rigs.waiting import wait_for
from tallyard.client import BlockingClient
from tallyard.kafka.journal import current_ledgers, records
from tallyard.ledger.ledger import Ledger
from tests.support.api_tap import ApiTap, devices_of

PPU = "alibabacloud.com/ppu"
CONTROLLERS = [f"{each}-controller" for each in ("deployment", "replicaset", "resourceclaim")]
CONTROLLERS += [
    f"{each}-controller" for each in ("disruption", "job", "statefulset", "persistentvolume-binder")
]


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def install(plane):
    """Creates what deploy/kubernetes/bridge.yaml has, and returns its service account's token."""
    plane.create(namespace("tallyard"))
    for found in yaml.safe_load_all((ROOT / "deploy/kubernetes/bridge.yaml").read_text()):
        dry_run = "&dryRun=All" * (found["kind"] == "Deployment")
        plane.request("POST", f"{collection_path(found)}?fieldValidation=Strict{dry_run}", found)
    path = "/api/v1/namespaces/tallyard/serviceaccounts/tallyard-bridge/token"
    return plane.request("POST", path, {"spec": {}})["status"]["token"]


class Site:
    def __init__(self, plane, token, kafka, directory):
        self.plane, self.kafka, self._directory = plane, kafka, directory
        self.name = self.scheduler = f"t{uuid.uuid4().hex[:8]}"
        self.tap = ApiTap(plane)
        self.direct = plane.write_kubeconfig(f"{self.name}-direct", token)
        self.tapped = plane.write_kubeconfig(self.name, token, self.tap.url)
        self.bridges = []
        self._client = BlockingClient(kafka)
        plane.create(namespace(self.name))
        # On a loaded machine a prebind could time out, and be tried again with more writes.
        self.send(type="pool", prebind_timeout_ms=3_600_000)

    def close(self):
        for bridge in self.bridges:
            bridge.kill()
            print(bridge.log())
        print(self.tap.landed)
        self.tap.shutdown()
        self.tap.server_close()
        self._client.close()
        assert not any("Traceback" in bridge.log() for bridge in self.bridges)
        assert not self.tap.given_twice

    def start(self, *options, kubeconfig=None, until="ready"):
        command = [*TALLYARD, "kubernetes", *flags(self.kafka), f"--pool={self.name}"]
        command += [f"--kubeconfig={kubeconfig or self.tapped}", "--lease-namespace=tallyard"]
        command += [f"--scheduler-name={self.scheduler}", f"--node-selector=site={self.name}"]
        log = self._directory / f"bridge-{len(self.bridges)}.log"
        self.bridges.append(Bridge([*command, "--lease-seconds=120", *options], log))
        return self.bridges[-1].wait_for_line(until)

    def restart(self):
        """Kills the bridge, and saves the next one the wait for the Lease to expire."""
        self.bridges[-1].kill()
        self.plane.delete(self.lease())
        return self.start()

    def lease(self):
        metadata = {"namespace": "tallyard", "name": f"tallyard-{self.scheduler}"}
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}

    @contextmanager
    def controllers_stopped(self):
        process = self.plane.processes()["kube-controller-manager"]
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    def send(self, **event):
        """Returns once the pool has decided on it."""
        mark = uuid.uuid4().hex
        self._client.send(event | {"pool": self.name, "id": mark})
        wait_for(lambda: mark in self.ledger().ids[None].seen, "the pool to take the event")

    def create(self, found):
        return self.plane.create(found | {"metadata": found["metadata"] | {"namespace": self.name}})

    def node(self, name, resources=None, labels=None, devices=0, **fields):
        """Returns its name in the cluster. `devices` are those of a DRA driver."""
        name = f"{self.name}-{name}"
        self.plane.create(k.node(name, resources, {"site": self.name} | (labels or {}), **fields))
        if devices:
            self.plane.create(k.resource_slice(name, devices))
        return name

    def pod(self, name, limits=None, devices=0, **fields):
        """With `devices`, it has a ResourceClaim of the same name."""
        if devices:
            self.create(k.resource_claim(name, k.exactly(devices)))
            fields["claims"] = [name]
        return self.create(k.pod(name, limits, **{"schedulerName": self.scheduler} | fields))

    def pods(self):
        found = self.plane.get(f"/api/v1/namespaces/{self.name}/pods")["items"]
        return {p["metadata"]["name"]: p | {"apiVersion": "v1", "kind": "Pod"} for p in found}

    def resource_claims(self):
        found = self.plane.get(f"/apis/resource.k8s.io/v1/namespaces/{self.name}/resourceclaims")
        return {claim["metadata"]["name"]: claim for claim in found["items"]}

    def unbound(self, *names):
        """Once a later pod has been bound, these still have no node."""
        self.pod(probe := f"probe-{uuid.uuid4().hex[:8]}", tolerations=[{"operator": "Exists"}])
        self.bound(probe)
        self.delete(probe)
        assert [name for name in names if self.node_of(name)] == []

    def made(self, prefix, count):
        """Waits until a controller has made so many pods, and returns their names."""

        def names():
            found = sorted(name for name in self.pods() if name.startswith(f"{prefix}-"))
            return len(found) == count and found

        return self._wait(names, f"{count} pods of {prefix}")

    def node_of(self, name):
        return self.pods()[name]["spec"].get("nodeName")

    def bound(self, name):
        return self._wait(lambda: self.node_of(name), f"pod {name} to be bound")

    def delete(self, name):
        self.plane.delete(self.pods()[name])

    def told(self, name, reason, text=""):
        """Waits for such an Event on the pod, and returns its message."""

        def message():
            return next((each for each in self._messages(name, reason) if text in each), None)

        return self._wait(message, f"a {reason} Event on {name} that says {text!r}")

    def waits(self, name, text):
        """An Event says so, and the pod's condition says the same, or what a later Event does."""
        self.told(name, "FailedScheduling", text)

        def has_condition():
            pod = self.pods()[name]
            [condition] = [c for c in pod["status"]["conditions"] if c["type"] == "PodScheduled"]
            assert "nodeName" not in pod["spec"] and condition["status"] == "False"
            said = self._messages(name, "FailedScheduling")
            first = next(n for n, each in enumerate(said) if text in each)
            return condition["message"] in said[first:]

        self._wait(has_condition, f"the condition of pod {name}")

    def _messages(self, name, reason):
        """The oldest first, as an Event's name ends in its time."""
        events = self.plane.get(f"/api/v1/namespaces/{self.name}/events")["items"]
        about = (e for e in events if e["involvedObject"]["name"] == name)
        return [e["message"] for e in about if e["reason"] == reason]

    def refuse_bindings(self):
        """By an admission policy, for pods named `refused...`. Returns what lifts it."""
        group = "admissionregistration.k8s.io/v1"
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        spec = {
            "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
            "validations": [
                {
                    "expression": f"request.namespace != '{self.name}'"
                    " || !request.name.startsWith('refused')",
                    "message": "not today",
                }
            ],
        }
        named = {"apiVersion": group, "metadata": {"name": self.name}}
        self.plane.create(named | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
        spec = {"policyName": self.name, "validationActions": ["Deny"]}
        use = self.plane.create(named | {"kind": "ValidatingAdmissionPolicyBinding", "spec": spec})
        self.pod("refused-probe", schedulerName="nobody")

        def is_in_force():
            binding = {"metadata": {"name": "refused-probe"}, "target": {"name": "none"}}
            path = f"/api/v1/namespaces/{self.name}/pods/refused-probe/binding?dryRun=All"
            try:
                self.plane.request("POST", path, binding)
            except ApiError as error:
                return "not today" in str(error)

        wait_for(is_in_force, "the admission policy")
        self.delete("refused-probe")
        return lambda: self.plane.delete(use)

    def ledger(self):
        found = asyncio.run(current_ledgers(self.kafka, self.name))
        return found.get(self.name) or Ledger(self.name)

    def journal(self):
        async def read():
            return [record async for record in records(self.kafka, self.name)]

        return asyncio.run(read())

    def commands(self, kind):
        return [c for record in self.journal() for c in record.commands if isinstance(c, kind)]

    def agree(self):
        """Waits until cluster and ledger hold the same, with nothing left over in either."""
        faults = []

        def is_settled():
            faults[:] = self._faults()
            return not faults

        try:
            self._wait(is_settled, "the cluster and the ledger to agree")
        finally:
            assert not faults

    def _faults(self):
        ledger, pods, claims = self.ledger(), self.pods(), self.resource_claims()
        held = {name.partition("/")[2]: c.grant for name, c in ledger.claims.items() if c.grant}
        live = {n: pod for n, pod in pods.items() if pod["status"]["phase"] != "Succeeded"}
        bound = {n: pod for n, pod in live.items() if pod["spec"].get("nodeName") in ledger.nodes}
        if held.keys() != bound.keys():
            yield f"the ledger holds {sorted(held)}, and {sorted(bound)} are bound"
        if extra := {name.partition("/")[2] for name in ledger.claims} - live.keys():
            yield f"claims without a pod: {extra}"
        used, numbered = {}, []
        for name in held.keys() & bound.keys():
            grant, pod = held[name], bound[name]
            written = pod["metadata"].get("annotations", {}).get("tallyard.io/devices")
            given = {resource: list(each) for resource, each in (grant.devices or {}).items()}
            if grant.node != pod["spec"]["nodeName"] or (written and json.loads(written) != given):
                yield f"pod {name} is not where, or has not what, its grant says"
            numbered += [(grant.node, number) for each in given.values() for number in each]
            for each in (each for each in grant.allocations if each.name.count("/") == 1):
                devices = {(d.device_pool, d.device) for d in each.devices}
                used.setdefault(each.name.partition("/")[2], (devices, set()))[1].add(name)
        for name, claim in claims.items():
            users = {each["name"] for each in claim["status"].get("reservedFor", ())}
            if (devices_of(claim), users) != used.get(name, (set(), set())):
                yield f"ResourceClaim {name} has {claim['status']}; the ledger, {used.get(name)}"
            if bool(claim["metadata"].get("finalizers")) != (name in used):
                yield f"ResourceClaim {name} has the finalizer without an allocation, or lacks it"
        numbered += [
            device for claim in claims.values() for device in devices_of(claim, whole=True)
        ]
        if len(set(numbered)) < len(numbered):
            yield f"a device is given twice: {numbered}"
        if standing := [name for name in ledger.inventory.standing if name.startswith(self.name)]:
            yield f"allocations stand with no claim: {standing}"

    def _wait(self, condition, what):
        def checked():
            assert "Traceback" not in self.bridges[-1].log(), self.bridges[-1].log()
            return condition()

        return wait_for(checked, what)


def kill_at(site, step, name, lands=True):
    """Kills the bridge as it makes this write. Returns a list that then holds the write."""
    caught, bridge = [], site.bridges[-1]

    def intercept(write):
        if caught or write.step != step or not write.name.startswith(name):
            return write.forward()
        if lands and (answer := write.forward()).status >= 300:
            return answer
        bridge.kill()
        caught.append(write)
        return None

    site.tap.on_write = intercept
    return caught
