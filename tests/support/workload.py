"""Seeded random histories that mix every feature, several events to a round."""

import random

from tests.support.rounds import GPU, PPU, ack, claim, grouped_links, node, release

ROLES = ["ads", "web", "eng", "eng/ml", "eng/ml/nlp", "eng/ops"]
MANY_ROLES = [f"team{number}" for number in range(14)]
FEATURES = [
    "quota", "reservations", "gangs", "prebind", "offers", "usage", "starving", "faults", "time",
    "windows", "models", "structured",
]  # fmt: skip
DRIVER = "gpu.example.com"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
TOLERATIONS = [{"key": "dedicated", "operator": "Exists"}]


class Workload:
    """Each seed switches on a different mix of features, so that rare paths are not drowned."""

    def __init__(self, seed, ledger):
        self.random = random.Random(seed)
        self.ledger = ledger
        self.time = self.count = 0
        self.features = {name for name in FEATURES if self.random.random() < 0.55}
        self.roles = self.pick(ROLES, ROLES, ROLES[:2], MANY_ROLES)
        self.tiers = self.pick([None], [None, "lent"], [None, "firm", "lent", "lent"])
        self.shapes = [self.new_resources() for _ in range(self.pick(2, 5, 30))]
        self.moves = [self.claims] * 8 + [self.release] * 6
        extra = {
            "quota": [self.role],
            "gangs": [self.gang] * 2,
            "prebind": [self.ack] * 4,
            "offers": [self.framework, *[self.answer] * 3],
            "usage": [self.usage] * 2,
            "faults": [self.fault, self.adopt],
            "time": [self.extend],
            "windows": [self.window],
        }
        self.moves += [move for name in sorted(self.features) for move in extra.get(name, [])]

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, things):
        return self.random.sample(sorted(things), min(1, len(things)))

    def first_round(self):
        settings = {
            "placement": self.pick("fragmentation", "binpack", "spread"),
            "revocable_by_default": self.pick(False, False, True),
            "starvation_ms": 4000 if "starving" in self.features else 10**9,
            "offer_timeout_ms": 9000,
            "prebind_timeout_ms": 5000,
        }
        if "usage" in self.features:
            fixed = {"estimator": "fixed", "resources": {"cpu": 6}}
            settings["oversubscription"] = self.pick(fixed, {"estimator": "usage"})
        if "time" in self.features:
            settings["grace_ms"], settings["stuck_ms"] = 1000, self.pick(0, 3000, 10**6)
            settings["min_run_ms"] = self.pick(0, 2500)
            settings["fairness_half_life_ms"] = self.pick(0, 20_000)
            settings["backfill"] = self.pick("shortest", "arrival")
        events = [{"type": "pool", **settings}, *(self.node(f"n{i}") for i in range(5))]
        if "structured" in self.features:
            events += [
                {"type": "device_class", "name": "gpu"},
                *map(self.slice, ("n0", "n3", None)),
            ]
        return events

    def slice(self, name):
        devices = [{"name": f"d{number}"} for number in range(4 if name else 1)]
        where = {"name": f"slice-{name}", "device_pool": f"pool-{name}", "node": name}
        return {"type": "device_slice", "driver": DRIVER, "devices": devices, **where}

    def next_round(self):
        self.time += self.pick(0, 1, 300, 2000)
        return [event for _ in range(self.pick(1, 1, 1, 4)) for event in self.pick(*self.moves)()]

    def node(self, name):
        fields = {"labels": {"rack": self.pick("a", "b"), "row": "r"}}
        resources = {"cpu": self.pick(8, 16), "memory": "64Gi", "ports": [[80, 83]]}
        if name < "n3":
            resources[GPU], fields["topology"] = 4, grouped_links([0, 2], [1, 3])
        else:
            resources[PPU] = 8
        if "reservations" in self.features and self.pick(True, False):
            fields["reservations"] = {
                self.pick(*self.roles): {"cpu": 3, "ports": [[83, 83]]},
                self.pick(*self.roles): {"cpu": 2, GPU if name < "n3" else PPU: 2},
            }
        if "models" in self.features and self.pick(True, False, False):
            fields["taints"] = [TAINT]
        return node(name, resources, **fields)

    def new_resources(self):
        devices = self.pick({}, {GPU: self.pick(0.3, 0.6, 1, 2, 4)}, {PPU: self.pick(1, 2, 4, 8)})
        ports = self.pick({}, {}, {}, {"ports": [[self.pick(80, 83)] * 2]})
        return {"cpu": self.pick(1, 2, 7), "memory": self.pick("1Gi", "20Gi"), **devices, **ports}

    def new_claim(self, **fields):
        self.count += 1
        usual = {
            "role": self.pick(*self.roles),
            "tier": self.pick(*self.tiers, *["scavenged"] * ("usage" in self.features)),
            "priority": self.pick(0, 0, 0, 5),
            "selector": self.pick({}, {}, {}, {"rack": "a"}),
            "links": self.pick(*["prefer"] * 7, "best"),
            "throttleable": self.pick(True, False),
            "prebind": "prebind" in self.features and self.pick(True, False),
        }
        if "time" in self.features:
            usual |= {
                "max_run_ms": self.pick(None, 3000, 20_000),
                "user": self.pick(None, "a", "b"),
            }
        if "models" in self.features:
            usual["tolerations"] = self.pick([], TOLERATIONS)
        if "structured" in self.features and self.pick(True, False, False):
            name = self.pick("shared", *[f"d{self.count}"] * 3)
            count = 1 if name == "shared" else self.pick(1, 2, 4)
            request = {"name": "r", "device_class": "gpu", "count": count}
            usual["device_claims"] = [{"name": name, "requests": [request]}]
        return claim(f"c{self.count}", self.pick(*self.shapes), **(usual | fields))

    def claims(self):
        return [
            self.new_claim() for _ in range(self.pick(1, 1, 4) * (len(self.ledger.claims) < 70))
        ]

    def adopt(self):
        return [self.new_claim(adopt={"node": f"n{self.random.randrange(5)}", "wait": True})]

    def gang(self):
        for name in self.some(self.ledger.gangs) * self.pick(0, 1):
            spec = next(iter(self.ledger.gangs[name].members.values())).spec
            gang = {
                "name": name,
                "size": spec.gang.size,
                "same": spec.gang.same,
                "max": spec.gang.max,
            }
            return [self.new_claim(gang=gang, role=spec.role, tier=spec.tier, prebind=spec.prebind)]
        first = self.new_claim()
        gang = {"name": first["claim"], "size": self.pick(2, 3, 5), "same": self.pick(None, "rack")}
        gang["max"] = self.pick(None, None, gang["size"] + 2)
        agreed = {name: first[name] for name in ("role", "tier", "prebind")}
        alike = {"resources": first["resources"]} if self.pick(True, False) else {}
        return [
            self.new_claim(gang=gang, **agreed) | alike for _ in range(gang["max"] or gang["size"])
        ]

    def release(self):
        ledger = self.ledger
        placed = [name for name, each in ledger.claims.items() if each.grant]
        return list(
            map(release, self.some(self.pick(ledger.leaving, placed, ledger.claims) or placed))
        )

    def ack(self):
        claims = self.ledger.claims
        preparing = [name for name, each in claims.items() if each.in_prebind]
        return [
            ack(name, self.random.random() < 0.8, "bind" if claims[name].bound else "prebind",
                claims[name].attempt)
            for name in self.some(self.pick(preparing, preparing, preparing, claims))
        ]  # fmt: skip

    def role(self):
        quota = self.pick(
            {},
            {"guarantee": {"cpu": self.pick(6, 40), GPU: 4}},
            {"guarantee": {PPU: 8}, "limit": {PPU: 8}},
            {"limit": {"cpu": 12}},
            *[{"guarantee": {DRIVER: 2}, "limit": {DRIVER: 5}}] * ("structured" in self.features),
        )
        if "models" in self.features:
            quota |= self.pick(
                {}, {"selector": {"rack": "a"}}, {"tolerations": self.pick([], TOLERATIONS)}
            )
        return [
            {"type": "role", "role": self.pick(*self.roles), "weight": self.pick(1, 3), **quota}
        ]

    def extend(self):
        longer = {"type": "extend", "max_run_ms": self.pick(1000, 30_000)}
        return [longer | {"claim": name} for name in self.some(self.ledger.claims)]

    def window(self):
        start = self.time + self.pick(-self.time, 2000, 10_000)
        fields = {
            "window": self.pick("w1", "w2"),
            "nodes": self.random.sample([f"n{i}" for i in range(6)], 2),
            "from": start,
            "until": max(start, self.time) + self.pick(3000, 15_000),
            "role": self.pick(None, self.roles[0]),
            "evict": self.pick(True, False),
            "gone": self.pick(True, False, False, False),
        }
        return [{"type": "window", **fields}]

    def fault(self):
        name = f"n{self.random.randrange(5)}"
        health = {"resource": GPU, "device": self.pick(0, 1), "healthy": self.pick(True, False)}
        return [
            self.pick(
                self.node(name),
                self.node(name),
                {"type": "node_undrain", "node": name},
                {"type": "node_down", "node": name},
                {"type": "node_drain", "node": name, "evict": self.pick(True, False)},
                {"type": "device_health", "node": name, **health},
            )
        ]

    def framework(self):
        kind = self.pick(*["subscribe"] * 4, "unsubscribe", "suppress", "revive")
        event = {"type": kind, "framework": self.pick("f1", "f2")}
        if kind == "subscribe":
            event["roles"] = self.random.sample(self.roles, 2)
            event["capabilities"] = self.pick([], ["lent"], ["lent", "scavenged"])
        return [event]

    def answer(self):
        for name in self.some(self.ledger.offers):
            offer = self.ledger.offers[name]
            reply = {
                "framework": offer.framework,
                "offers": [name],
                "refuse_ms": self.pick(0, 3000),
            }
            if self.pick(True, False):
                return [{"type": "decline", **reply}]
            self.count += 1
            resources = self.pick({"cpu": 1}, offer.resources.to_json())
            taken = {"claim": f"c{self.count}", "resources": resources, "tier": offer.tier}
            return [{"type": "accept", "claims": [taken], **reply}]
        return []

    def usage(self):
        def used(each):
            load = self.pick(0.1, 0.1, 1)
            amounts = each.spec.resources.amounts
            return {name: amounts.get(name, 0) * load / 1000 for name in ("cpu", "memory")}

        return [
            {
                "type": "usage",
                "node": name,
                "claims": {c.name: used(c) for c in self.ledger.nodes[name].claims.values()},
            }
            for name in self.some(self.ledger.nodes)
        ]
