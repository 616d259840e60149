"""Cases of pod affinity, anti-affinity and spreading.

Such rules look at every node of the cluster, so each case has topology keys of its own.
"""

from rigs.kubernetes import objects as k

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Peers:
    def __init__(self, case):
        self.case, self.rng, self.chance = case, case.rng, case.chance
        self.keys = [f"{case.name}.example.com/{level}" for level in ("zone", "host")]
        self.namespaces = [case.name, f"{case.name}-other"]

    def build(self, spec):
        """Adds running pods and the pod's rules, and returns the pod's labels."""
        case, rng = self.case, self.rng
        for node in (found["metadata"] for found in case.objects if found["kind"] == "Node"):
            values = zip(self.keys, (rng.choice("abc"), node["name"]), strict=True)
            node["labels"] |= {key: value for key, value in values if self.chance(0.92)}
        labels = {"labels": {"team": case.name}}
        case.objects.append(k.plain("v1", "Namespace", self.namespaces[1], metadata=labels))
        case.objects += [self.running(f"peer{n}") for n in range(rng.randint(0, 7))]
        kinds = [
            kind for kind in ("podAffinity", "podAntiAffinity", "spreading") if self.chance(0.45)
        ]
        case.features.update(kinds or ["only others' podAntiAffinity"])
        for kind in kinds:
            count = rng.choice((1, 1, 2))
            if kind == "spreading":
                spec["topologySpreadConstraints"] = [
                    *map(self.spread, rng.sample(self.keys, count))
                ]
            else:
                spec.setdefault("affinity", {})[kind] = {
                    _REQUIRED: [self.term() for _ in range(count)]
                }
        return self.labels()

    def labels(self):
        return {"app": self.rng.choice(("web", "web", "db")), "release": self.rng.choice("12")}

    def running(self, name):
        spec = {"nodeName": self.rng.choice(self.case.nodes), "labels": self.labels()}
        if self.chance(0.15):
            spec["affinity"] = {"podAntiAffinity": {_REQUIRED: [self.term()]}}
        pod = k.pod(name, namespace=self.namespaces[self.chance(0.2)], **spec)
        if self.chance(0.1):
            pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        return pod | {"status": {"phase": "Succeeded" if self.chance(0.07) else "Running"}}

    def selector(self):
        app = self.rng.choice(("web", "web", "db"))
        unlike = {"key": "app", "operator": "NotIn", "values": [app]}
        any_app = {"key": "app", "operator": "Exists"}
        others = ({"matchExpressions": [unlike]}, {"matchExpressions": [any_app]}, {}, None)
        return self.rng.choice(others) if self.chance(0.3) else {"matchLabels": {"app": app}}

    def term(self):
        term = {"topologyKey": self.rng.choice(self.keys), "labelSelector": self.selector()}
        if self.chance(0.2):
            term["namespaces"] = self.rng.sample(self.namespaces, self.rng.randint(1, 2))
        if self.chance(0.2):
            term["namespaceSelector"] = self.rng.choice(
                ({}, {"matchLabels": {"team": self.case.name}})
            )
        if term["labelSelector"] is not None and self.chance(0.2):
            term[self.rng.choice(("matchLabelKeys", "mismatchLabelKeys"))] = ["release"]
        return term

    def spread(self, key):
        spread = {
            "topologyKey": key,
            "labelSelector": self.selector(),
            "whenUnsatisfiable": "DoNotSchedule",
        }
        spread["maxSkew"] = self.rng.choice((1, 1, 1, 2))
        optional = {"minDomains": 3, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"}
        if spread["labelSelector"]:
            optional["matchLabelKeys"] = ["release"]
        return spread | {name: value for name, value in optional.items() if self.chance(0.25)}
