"""Seeded scheduling cases, each with its own nodes, namespace and driver, to share a cluster."""

import random

from rigs.kubernetes import objects as k
from rigs.kubernetes.differential.later_devices import LaterDevices
from rigs.kubernetes.differential.peers import Peers
from rigs.kubernetes.differential.storage import limited_volumes, unbound_volumes

CASE_LABEL = "example.com/case"
TARGET = "target"

_PPU = "alibabacloud.com/ppu"
_CPUS = ("0", "100m", "0.5", "1", "1500m", "2", "2.0001", "3e0", "100u")
_MEMORIES = ("1Gi", "1G", "1073741825", "1.5Gi", "2e9", "512Mi", "1500m")
_LABELS = {"zone": ("a", "b", "c"), "rank": ("1", "5", "10", "x"), "disk": ("ssd", "")}
_TAINT_KEYS = ("gpu", "node.kubernetes.io/unschedulable", "node.kubernetes.io/not-ready")
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_VERSIONS = ("1.2.3", "1.10.0", "1.10.0-rc.1", "1.10.0-rc.10", "2.0.0+build")
# A is the device's attributes and C its capacities, in its driver's domain.
_SAFE_SELECTORS = (
    'A.model == "x"',
    'A.model in ["y", "z"]',
    'A.model.upperAscii().matches("^[XY]$")',
    'A.model.find("([x-y])") != ""',
    "A.rank >= 2",
    "A.rank % 2 == 0 || A.rank > 2.5",
    "has(A.fast) && A.fast",
    "!A.?fast.orValue(false)",
    "A.fast || A.rank < 9",
    '"numa" in A',
    'A.exists(key, key.startsWith("fa"))',
    'A.exists(key, value, key == "rank" && value == 1)',
    'cel.bind(a, A, a.rank != 1 && a.model != "z")',
    'sets.contains(["x", "y"], [A.model])',
    'C.memory.compareTo(quantity("40Gi")) >= 0',
    'C.memory.isLessThan(quantity("80G"))',
    'C.memory == quantity("40960Mi")',
    'C.memory.sub(quantity("16Gi")).add(1).isGreaterThan(quantity("1"))',
    "C.memory.asApproximateFloat() > 5e10",
    'A.firmware.isGreaterThan(semver("1.10.0-rc.2"))',
    'A.firmware == semver("2.0.0")',
    'A.firmware.compareTo(semver("v1.10", true)) < 0',
    "A.firmware.minor() == 10",
    '!has(device.attributes["unknown.example.com"].anything)',
    'device.attributes["common.example.com"].?switch.orValue(0) == 1',
)
_FAILING_SELECTORS = (
    "A.fast",
    "A.numa == 0",
    "A.model > 1",
    "6 / A.rank >= 3",
    "C.cores == C.cores",
)


def generate(seed, number, minor=34):
    """A case in the form of the oracle corpus: `name`, `objects` and the `pod` to schedule.

    `minor` is the version of Kubernetes that is to answer it.
    """
    return _Case(random.Random(f"{seed}/{number}"), f"c{number}", minor).build()


class _Case:
    def __init__(self, rng, name, minor):
        self.rng, self.name, self.minor, self.features = rng, name, minor, set()
        self.nodes = [f"{name}-n{n}" for n in range(rng.randint(2, 4))]
        self.driver = f"ppu.{name}.example.com"
        self.objects = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}]

    def chance(self, odds):
        return self.rng.random() < odds

    def some(self, make, most):
        return [make() for _ in range(self.rng.randint(0, most))]

    def build(self):
        aspects = {"resources": 0.4, "labels": 0.25, "taints": 0.2, "ports": 0.12, "volumes": 0.08}
        subject = self.rng.choice(
            (None, None, "later devices", "later devices", "storage", "peers", "peers")
        )
        # A case about one subject should seldom be settled by another.
        rarity = {None: 1, "peers": 0.6}.get(subject, 0.25)
        self.on = {aspect for aspect, odds in aspects.items() if self.chance(odds * rarity)}
        self.objects += [self.node(name) for name in self.nodes]
        self.objects += [self.bound_pod(f"b{n}") for n in range(self.rng.randint(0, 4))]
        spec = self.demands() | {"nodeSelector": {CASE_LABEL: self.name}}
        if "labels" in self.on:
            terms = self.node_selector()
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            spec["affinity"] = {"nodeAffinity": required}
            spec["nodeSelector"] |= self.labels(0.1)
        if "taints" in self.on:
            spec["tolerations"] = self.some(self.toleration, 3)
        if "volumes" in self.on:
            spec["volumes"] = [self.volume()]
        claims, labels = (), {"app": "web"}
        if subject == "later devices":
            claims = LaterDevices(self).build(spec)
        elif subject == "storage":
            spec["volumes"] = (limited_volumes if self.chance(0.3) else unbound_volumes)(self)
        elif subject == "peers":
            labels = Peers(self).build(spec)
        elif not subject and (not self.on or self.chance(0.35)):
            claims = self.structured()
        pod = k.pod(TARGET, claims=claims, namespace=self.name, labels=labels, **spec)
        return {
            "name": self.name,
            "objects": self.objects,
            "pod": pod,
            "features": sorted(self.features),
        }

    def labels(self, odds):
        return {key: self.rng.choice(each) for key, each in _LABELS.items() if self.chance(odds)}

    def node(self, name):
        pick = self.rng.choice
        resources = {
            "cpu": pick(("2", "3500m", "4", "8")),
            "memory": pick(("2Gi", "3G", "4Gi", "8Gi")),
            "pods": pick(("1", "2", "110", "110", "110", "110")),
            "ephemeral-storage": pick(("1Gi", "10Gi")),
            _PPU: pick(("0", "4", "8", "16")),
        }
        spec = {}
        if "taints" in self.on:
            taints = {
                (pick(_TAINT_KEYS), pick(_EFFECTS)): pick("ab") for _ in range(pick((0, 1, 2)))
            }
            spec["taints"] = [{"key": t[0], "effect": t[1], "value": v} for t, v in taints.items()]
            spec["unschedulable"] = self.chance(0.2)
        labels = self.labels(0.7) | {CASE_LABEL: self.name, "kubernetes.io/hostname": name}
        if "volumes" in self.on and self.chance(0.7):
            labels["topology.kubernetes.io/zone"] = pick("abc")
        return k.node(name, resources, labels, **spec)

    def toleration(self):
        pick = self.rng.choice
        how = pick(({"operator": "Exists"}, {"value": pick("ab")}, {"operator": "Equal"}))
        key = "" if how.get("operator") == "Exists" and self.chance(0.3) else pick(_TAINT_KEYS)
        return {"key": key, "effect": pick(("", "", *_EFFECTS)), **how}

    def node_selector(self):
        return {"nodeSelectorTerms": [self.term(), *self.some(self.term, 1)]}

    def term(self):
        term = {"matchExpressions": self.some(self.expression, 2)}
        if self.chance(0.25):
            operator, name = self.rng.choice(("In", "NotIn")), self.rng.choice(self.nodes)
            term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": [name]}]
        return term

    def expression(self):
        operator = self.rng.choice(("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"))
        if operator in ("Gt", "Lt"):
            return {"key": "rank", "operator": operator, "values": [self.rng.choice("1459")]}
        key = self.rng.choice(list(_LABELS))
        values = self.rng.sample(_LABELS[key], 2) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def container(self, name, **fields):
        requests, limits = {}, {}
        if "resources" in self.on:
            for resource, amounts in (("cpu", _CPUS), ("memory", _MEMORIES)):
                if self.chance(0.5):
                    self.rng.choice((requests, limits))[resource] = self.rng.choice(amounts)
            if self.chance(0.3):
                limits[_PPU] = self.rng.choice("12348")
            if self.chance(0.1):
                requests["ephemeral-storage"] = self.rng.choice(("600Mi", "2Gi"))
        return k.container(name, requests, limits, **fields)

    def port(self):
        number = self.rng.choice((80, 80, 443))
        address = self.rng.choice(("", "0.0.0.0", "127.0.0.1", "127.0.0.2"))
        protocol = self.rng.choice(("TCP", "TCP", "UDP"))
        host = {"hostPort": number} if self.chance(0.7) else {}
        return {"containerPort": number, "hostIP": address, "protocol": protocol, **host}

    def demands(self):
        containers = [self.container(f"m{n}") for n in range(self.rng.randint(1, 2))]
        inits = [
            self.container(f"i{n}", **({"restartPolicy": "Always"} if self.chance(0.5) else {}))
            for n in range(self.rng.choice((0, 0, 1, 3)))
        ]
        spec = {"containers": containers, "initContainers": inits}
        if "ports" in self.on:
            self.rng.choice(containers + inits)["ports"] = [self.port()]
            spec["hostNetwork"] = self.chance(0.3)
        if "resources" in self.on and self.chance(0.2):
            # It may not be below the containers' sum, so they ask for little.
            for each in containers + inits:
                each["resources"]["limits"].pop("cpu", None)
                if each["resources"]["requests"].pop("cpu", None):
                    each["resources"]["requests"]["cpu"] = "100m"
            kind = self.rng.choice(("requests", "limits"))
            spec["resources"] = {kind: {"cpu": self.rng.choice(("1", "3", "4"))}}
        if "resources" in self.on and self.chance(0.15):
            spec["runtimeClassName"] = self.runtime_class()
        return spec

    def runtime_class(self):
        name = f"{self.name}-{len(self.objects)}"
        overhead = {"podFixed": {"cpu": self.rng.choice(("250m", "1")), "memory": "600Mi"}}
        identity = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "vm"}
        self.objects.append(identity | {"metadata": {"name": name}, "overhead": overhead})
        return name

    def bound_pod(self, name):
        spec = self.demands() | {"nodeName": self.rng.choice(self.nodes)}
        if "labels" in self.on and self.chance(0.15):
            selector = {"matchLabels": {"app": self.rng.choice(("web", "db"))}}
            terms = [{"topologyKey": "zone", "labelSelector": selector}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            spec["affinity"] = {"podAntiAffinity": required}
        phase = self.rng.choice(("Running", "Running", "Pending", "Succeeded", "Failed"))
        return k.pod(name, namespace=self.name, **spec) | {"status": {"phase": phase}}

    def volume(self):
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        spec = common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
        metadata = {"name": self.name}
        if self.chance(0.5):
            spec["nodeAffinity"] = {"required": self.node_selector()}
        else:
            metadata["labels"] = {"topology.kubernetes.io/zone": self.rng.choice(("a", "b__c"))}
        claim = {"name": "data", "namespace": self.name}
        wanted = common | {"resources": {"requests": {"storage": "1Gi"}}}
        if self.chance(0.85):
            wanted["volumeName"] = self.name
            claim["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        self.objects += [
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec},
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": claim,
                "spec": wanted,
            },
        ]
        return {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}

    def structured(self):
        """Adds devices and claims, and returns the names of the pod's claims."""
        # kube-scheduler takes pools and slices in a random order, and an error that it has not
        # reached does not count. So where errors can arise, a node has one pool.
        self.risky = self.chance(0.25)
        self.features.add("DRA of 1.34")
        self.objects[0]["metadata"]["labels"] = {"resource.kubernetes.io/admin-access": "true"}
        self.objects.append(k.device_class(self.name, f'device.driver == "{self.driver}"'))
        held = [claim for name in self.nodes for claim in self.local_slices(name)]
        if not self.risky and self.chance(0.25):
            mine = {"key": CASE_LABEL, "operator": "In", "values": [self.name]}
            selector = {"nodeSelectorTerms": [{"matchExpressions": [mine, self.expression()]}]}
            reach = {"allNodes": True} if self.chance(0.4) else {"nodeSelector": selector}
            devices = self.devices(self.rng.randint(1, 2))
            self.objects.append(k.resource_slice("net", devices, driver=self.driver, **reach))
        claims = [self.claim(f"claim{n}") for n in range(self.rng.choice((1, 1, 1, 2)))]
        self.objects += held + claims
        shared = self.rng.sample(held, 1) if held and self.chance(0.12) else []
        return [claim["metadata"]["name"] for claim in claims + shared]

    def devices(self, count):
        return [self.device(f"d{n}") for n in range(count)]

    def device(self, name):
        pick = self.rng.choice
        attributes = {"model": pick("xxyz"), "rank": pick((0, 1, 2, 3))}
        attributes["firmware"] = {"version": pick(_VERSIONS)}
        optional = {"fast": pick((True, True, False)), "numa": pick((0, 0, 1, 1, "0"))}
        optional["common.example.com/switch"] = pick((1, 2))
        attributes |= {key: value for key, value in optional.items() if self.chance(0.88)}
        capacity = {"memory": pick(("16Gi", "40Gi", "80G", "96Gi"))}
        return k.device(name, capacity | ({"cores": "8"} if self.chance(0.9) else {}), **attributes)

    def local_slices(self, node):
        """Adds them, and returns claims that hold some of their devices."""
        devices = self.devices(self.rng.choice((0, 2, 4, 5, 6, 7, 7, 8)))
        cut = 0 if self.risky else self.rng.randint(0, len(devices))
        parts = [devices[:cut], devices[cut:]] if cut else [devices]
        # Later versions pass over a device pool that is invalid or incomplete.
        if self.risky and self.chance(0.08) and self.minor < 35:
            parts.append(devices[:1])
        count = len(parts) + (self.chance(0.06) and self.minor < 35)
        layout = [(2, count, part) for part in parts] + self.chance(0.15) * [
            (1, 1, self.devices(8))
        ]
        for n, (generation, slices, part) in enumerate(layout):
            found = k.resource_slice(node, part, f"{node}-{n}", self.driver, generation, slices)
            self.objects.append(found)
        taken = [each["name"] for each in devices if self.chance(0.15)]
        if not taken:
            return []
        wish = k.exactly(len(taken), device_class=self.name)
        claim = k.resource_claim(f"held-{node}", wish, namespace=self.name)
        return [k.allocated(claim, node, taken, self.driver)]

    def option(self, may_be_all=True):
        choices = _SAFE_SELECTORS + self.risky * 5 * _FAILING_SELECTORS
        expressions = [
            self.rng.choice(choices)
            .replace("A.", "@A.").replace(" A,", " @A,").replace("in A", "in @A")
            .replace("@A", f'device.attributes["{self.driver}"]')
            .replace("C.", f'device.capacity["{self.driver}"].')
            for _ in range(self.rng.choice((0, 1, 1, 1, 2)))
        ]  # fmt: skip
        count = "All" if may_be_all and self.chance(0.12) else self.rng.choice((1, 1, 1, 2, 2, 3))
        return k.option(count, *expressions, device_class=self.name)

    def claim(self, name):
        requests, names = [], []
        for n in range(self.rng.choice((1, 1, 2, 2, 3))):
            names.append(f"r{n}")
            if self.chance(0.25):
                # In 1.34, `All` in a later option goes on with the first option's devices.
                later = [self.option(may_be_all=False) for _ in range(self.rng.randint(1, 2))]
                requests.append(k.first_available(self.option(), *later))
                names.append(f"r{n}/o1")
            else:
                admin = {"adminAccess": True} if self.chance(0.08) else {}
                requests.append({"exactly": self.option() | admin})
        attributes = (f"{self.driver}/numa", f"{self.driver}/model", "common.example.com/switch")
        constraints = [
            {"matchAttribute": attribute, "requests": [n for n in names if self.chance(0.4)]}
            for attribute in attributes
            if self.chance(0.17)
        ]
        return k.resource_claim(name, *requests, constraints=constraints, namespace=self.name)
