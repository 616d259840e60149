"""Cases of device taints, partitions, shared capacity, binding conditions and extended resources.

kube-scheduler 1.34 checks a shared device's capacity against the wrong device of its slice, lets
one request take a shared device twice, and compares `distinctAttribute` by address. So for that
version each shared device has a slice of its own, and there is no such request or constraint.
"""

from rigs.kubernetes import objects as k

_TAINTS = [
    {"key": key, "value": "x", "effect": effect}
    for key, effect in (("hot", "NoSchedule"), ("old", "NoExecute"))
]
_TOLERATIONS = (
    {"operator": "Exists"},
    {"key": "hot", "operator": "Exists"},
    {"key": "hot", "value": "y"},
    {"key": "old", "value": "x", "effect": "NoExecute"},
    {"key": "old", "value": "x", "effect": "NoSchedule"},
)
_POLICIES = (
    None,
    {"default": "8Gi", "validValues": ["8Gi", "16Gi", "24Gi"]},
    {"default": "4Gi", "validRange": {"min": "4Gi", "step": "6Gi", "max": "28Gi"}},
    {"default": "10Gi", "validRange": {"min": "10Gi"}},
)
_PARTITIONS = {"whole": (4, 4), "big": (3, 2), "half-a": (2, 2), "half-b": (2, 2), "small": (1, 1)}
"""The memory and the cores that each draws, of 4 and 4."""


class LaterDevices:
    def __init__(self, case):
        self.case, self.rng, self.chance = case, case.rng, case.chance
        self.feature = self.rng.choice(("taints", "partitions", "shares", "reach", "extended"))
        self.has_taints = self.feature == "taints" or self.chance(0.15)
        # An older kube-scheduler keeps the counters of a tainted device that it has passed over.
        self.has_taints &= self.feature != "partitions" or case.minor >= 37

    def build(self, spec):
        """Adds devices and claims, and returns the names of the pod's claims."""
        case = self.case
        served = k.device_class(case.name, f'device.driver == "{case.driver}"')
        case.objects.append(served)
        case.features.add(f"DRA: {self.feature}")
        if self.feature == "reach":
            self.devices_with_own_nodes()
        for node in () if self.feature == "reach" else case.nodes:
            {"partitions": self.partitions, "shares": self.shares}.get(self.feature, self.plain)(
                node
            )
        if self.has_taints and self.chance(0.6):
            narrowing = {
                "pool": self.rng.choice(case.nodes),
                "device": self.rng.choice(("d0", "d1")),
            }
            selector = {key: value for key, value in narrowing.items() if self.chance(0.7)}
            case.objects.append(
                k.taint_rule(case.name, case.minor, "hot", driver=case.driver, **selector)
            )
        if self.feature == "extended":
            resource = f"deviceclass.resource.kubernetes.io/{case.name}"
            if case.minor < 35 or self.chance(0.7):
                resource = served["spec"]["extendedResourceName"] = f"example.com/{case.name}"
            inits = spec["initContainers"] if case.minor >= 35 else []
            for container in spec["containers"] + inits:
                container["resources"]["limits"][resource] = self.rng.choice("1123")
            if self.chance(0.7):
                return []
        claims = [self.claim(f"claim{n}") for n in range(self.rng.choice((1, 1, 2)))]
        case.objects += claims
        return [claim["metadata"]["name"] for claim in claims]

    def device(self, name, capacity=None, **attributes):
        made = k.device(name, capacity, **{"size": self.rng.choice((1, 2))} | attributes)
        if self.has_taints:
            made["taints"] = [taint for taint in _TAINTS if self.chance(0.25)]
        if self.chance(0.1):
            made |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
            made["bindsToNode"] = self.chance(0.5)
        return made

    def add_slices(self, node, *parts):
        """Each part is a slice's devices and its further fields."""
        case = self.case
        for n, (devices, fields) in enumerate(parts):
            name = f"{node}-{n}"
            case.objects.append(
                k.resource_slice(
                    node, devices, name, case.driver, 1, len(parts), nodeName=node, **fields
                )
            )

    def hold(self, node, device, **result):
        case = self.case
        wish = k.exactly(device_class=case.name)
        claim = k.resource_claim(f"held-{len(case.objects)}", wish, namespace=case.name)
        held = k.allocated(claim, node, [device], case.driver)
        held["status"]["allocation"]["devices"]["results"][0] |= result
        case.objects.append(held)

    def plain(self, node):
        devices = [self.device(f"d{n}") for n in range(self.rng.randint(1, 5))]
        self.add_slices(node, (devices, {}))
        if self.chance(0.3):
            self.hold(node, "d0")

    def partitions(self, node):
        cards, devices = [f"card{n}" for n in range(self.rng.randint(1, 2))], []
        for card in cards:
            for part, (memory, cores) in _PARTITIONS.items():
                draws = [k.counters(card, "counterSet", memory=f"{memory}Gi", cores=str(cores))]
                devices.append(
                    self.device(f"{card}-{part}", size=memory) | {"consumesCounters": draws}
                )
            if self.chance(0.6):
                self.hold(node, f"{card}-{self.rng.choice(list(_PARTITIONS))}")
        counters = {"sharedCounters": [k.counters(card, memory="4Gi", cores="4") for card in cards]}
        apart = [(devices, {}), ([], counters)]
        self.add_slices(node, *(apart if self.case.minor >= 35 else [(devices, counters)]))

    def shares(self, node):
        devices = []
        for n in range(self.rng.randint(1, 3)):
            device = self.device(f"d{n}", {"memory": self.rng.choice(("32Gi", "48Gi"))})
            if self.chance(0.8):
                device["allowMultipleAllocations"] = True
                if policy := self.rng.choice(_POLICIES):
                    device["capacity"]["memory"]["requestPolicy"] = policy
                for share in range(self.rng.choice((0, 1, 2))):
                    identity = f"00000000-0000-4000-8000-{len(self.case.objects):010}{share:02}"
                    consumed = {"memory": self.rng.choice(("8Gi", "16Gi"))}
                    self.hold(node, device["name"], shareID=identity, consumedCapacity=consumed)
            devices.append(device)
        parts = [devices] if self.case.minor >= 35 else [[device] for device in devices]
        self.add_slices(node, *((part, {}) for part in parts))

    def devices_with_own_nodes(self):
        case, devices = self.case, []
        for n in range(self.rng.randint(2, 6)):
            zone = {"nodeSelector": k.labelled("zone", self.rng.choice("abc"))}
            own = {"nodeName": self.rng.choice(case.nodes)}
            devices.append(self.device(f"d{n}") | self.rng.choice((own, own, zone)))
        case.objects.append(
            k.resource_slice(case.name, devices, None, case.driver, perDeviceNodeSelection=True)
        )

    def option(self):
        case, fields = self.case, {}
        sizes = (1, 2, 2, 3, 4) if self.feature == "partitions" else (1, 2)
        size = f'device.attributes["{case.driver}"].size == {self.rng.choice(sizes)}'
        count = self.rng.choice((1, 1, 1, 2))
        if self.has_taints:
            fields["tolerations"] = self.rng.sample(_TOLERATIONS, self.rng.choice((0, 1, 1, 2)))
        if self.feature == "shares":
            count = count if case.minor >= 35 else 1
            if self.chance(0.85):
                fields["capacity"] = {
                    "requests": {"memory": f"{self.rng.choice((2, 8, 11, 17, 25, 40))}Gi"}
                }
        selective = self.chance(0.8 if self.feature == "partitions" else 0.3)
        return k.option(count, *[size] * selective, device_class=case.name, **fields)

    def claim(self, name):
        case = self.case
        requests = [
            k.first_available(self.option(), self.option())
            if self.chance(0.2)
            else {"exactly": self.option()}
            for _ in range(self.rng.choice((1, 1, 2)))
        ]
        kind = "distinctAttribute" if case.minor >= 37 and self.chance(0.6) else "matchAttribute"
        constraints = [{kind: f"{case.driver}/size"}] * self.chance(0.25)
        return k.resource_claim(name, *requests, constraints=constraints, namespace=case.name)
