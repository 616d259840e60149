"""Workloads for a full pool of 200 nodes in racks of ten, each node with 16 devices."""

from tallyard.simulation.synthetic import PPU, ppu_node

NODES, DEVICES, RACK = 200, 16, 10
SIZES = (1, 2, 4, 8)
MEAN_DEVICES = sum(SIZES) / len(SIZES)
TEAMS = [f"team-{number}" for number in range(20)]
USERS = [f"dept-{n % 3}/team-{n // 3 % 3}/user-{n}" for n in range(300)]
DRIVER = "ppu.example.com"


def node(number):
    return {
        "type": "node_up",
        "node": f"node-{number}",
        "resources": {PPU: DEVICES, "cpu": 128, "memory": "1Ti"},
        "labels": {"rack": f"rack-{number // RACK}"},
    }


class Plain:
    """Four shapes of firm claims from 20 roles."""

    def set_up(self, chance):
        return [node(number) for number in range(NODES)]

    def job(self, chance, name):
        """Its claims."""
        return [{"type": "claim", "claim": name, **self.request(chance), **self.terms(chance)}]

    def request(self, chance):
        return {"resources": {PPU: chance.choice(SIZES), "cpu": 4}}

    def terms(self, chance):
        return {"role": chance.choice(TEAMS)}


class Lent(Plain):
    """As plain, with every claim lent."""

    def terms(self, chance):
        return super().terms(chance) | {"tier": "lent"}


class Shapes(Plain):
    """Hardly two claims ask for the same CPU and memory."""

    def request(self, chance):
        cpu, memory = chance.randint(1000, 30_000), chance.randint(1000, 200_000)
        return {"resources": {PPU: chance.choice(SIZES), "cpu": f"{cpu}m", "memory": f"{memory}Mi"}}


class Priorities(Shapes, Lent):
    """Distinct lent claims at ten priorities."""

    def terms(self, chance):
        return super().terms(chance) | {"priority": chance.randrange(10)}


class Tree(Plain):
    """300 users in three levels of roles. Half of the claims are lent."""

    def terms(self, chance):
        return {"role": chance.choice(USERS), "tier": chance.choice(("firm", "lent"))}


class Quota(Plain):
    """100 roles with weights, guarantees and limits. What is beyond a guarantee is lent."""

    ROLES = tuple(f"team-{number}" for number in range(100))

    def set_up(self, chance):
        quota = {"type": "role", "guarantee": {PPU: 16}, "limit": {PPU: 64}}
        roles = [quota | {"role": role, "weight": chance.randint(1, 5)} for role in self.ROLES]
        return [{"type": "pool", "revocable_by_default": True}, *roles, *super().set_up(chance)]

    def terms(self, chance):
        return {"role": chance.choice(self.ROLES)}


class Gangs(Plain):
    """A quarter of the jobs are gangs of 2, 4 or 8 half nodes in one rack."""

    def job(self, chance, name):
        if chance.random() >= 0.25:
            return super().job(chance, name)
        gang = {"name": name, "size": chance.choice((2, 4, 8)), "same": "rack"}
        member = {"type": "claim", "resources": {PPU: 8, "cpu": 32}, "gang": gang}
        member |= self.terms(chance)
        return [member | {"claim": f"{name}-{rank}"} for rank in range(gang["size"])]


class LentGangs(Gangs, Lent):
    """As gangs, with every claim lent."""


class Dra(Plain):
    """Structured devices of two sizes. Some claims select the larger, or need one NUMA node."""

    LARGE = f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('64Gi'))"

    def set_up(self, chance):
        events = [{"type": "device_class", "name": "ppu"}]
        for number, up in enumerate(super().set_up(chance)):
            del up["resources"][PPU]
            memory = {"memory": "96Gi" if number % 2 else "48Gi"}
            devices = [
                {"name": f"d{n}", "attributes": {"numa": {"int": n // 8}}, "capacity": memory}
                for n in range(DEVICES)
            ]
            names = dict.fromkeys(("name", "device_pool", "node"), up["node"])
            events += [up, {"type": "device_slice", "driver": DRIVER, "devices": devices, **names}]
        return events

    def job(self, chance, name):
        [claim] = super().job(chance, name)
        request = {"name": "cards", "device_class": "ppu", "count": claim["resources"].pop(PPU)}
        wanted = {"name": name, "requests": [request]}
        if chance.random() < 0.3:
            request["selectors"] = [self.LARGE]
        if chance.random() < 0.3:
            wanted["constraints"] = [{"match_attribute": f"{DRIVER}/numa"}]
        return [claim | {"device_claims": [wanted]}]


class DraPriorities(Dra, Priorities):
    """As dra, with distinct lent claims at ten priorities."""


class Fractions(Priorities):
    """As priorities, but over half of the claims ask for a part of one device."""

    def set_up(self, chance):
        return [{"type": "pool", "device_counts": {}}, *super().set_up(chance)]

    def request(self, chance):
        asked = super().request(chance)
        asked["resources"][PPU] = chance.choice((0.4, 0.7, 0.7, 4, 8))
        return asked


class BestLinks(Priorities):
    """As priorities, on linked nodes, and every claim waits for a best set."""

    def set_up(self, chance):
        ups = super().set_up(chance)
        return [up | {"topology": ppu_node(number)["topology"]} for number, up in enumerate(ups)]

    def terms(self, chance):
        return super().terms(chance) | {"links": "best"}


class Limits(Shapes):
    """Distinct claims with users and time limits, remembered use, and maintenance to come."""

    def set_up(self, chance):
        ups = super().set_up(chance)
        nodes = [up["node"] for up in ups[::2]]
        window = {"type": "window", "window": "w", "nodes": nodes, "from": 86_400_000}
        return [{"type": "pool", "fairness_half_life_ms": 86_400_000}, *ups, window]

    def terms(self, chance):
        limit = chance.choice((1, 4, 12, 48)) * 3_600_000
        return super().terms(chance) | {"user": f"u{chance.randrange(200)}", "max_run_ms": limit}


class Frameworks(Shapes):
    """Distinct claims, and 20 frameworks that are offered what those leave."""

    def set_up(self, chance):
        framework = {"type": "subscribe", "capabilities": ["lent"]}
        joining = [framework | {"framework": f"of-{role}", "roles": [role]} for role in TEAMS]
        return [*super().set_up(chance), *joining]


class Everything(Gangs, Frameworks):
    """Gangs, distinct shapes, priorities, both tiers and frameworks, in a role tree with quotas,
    on linked nodes of two models, of which some are tainted."""

    def set_up(self, chance):
        events = super().set_up(chance)
        for number, up in enumerate(events[:NODES]):
            up["topology"] = ppu_node(number)["topology"]
            up["labels"]["model"] = "new" if number // RACK % 2 else "old"
            if number // RACK % 5 == 0:
                up["taints"] = [{"key": "spot", "effect": "NoSchedule"}]
        quota = {"type": "role", "guarantee": {PPU: 160}, "limit": {PPU: 480}}
        teams = sorted({user.rpartition("/")[0] for user in USERS})
        return [*(quota | {"role": team} for team in teams), *events]

    def terms(self, chance):
        terms = {"role": chance.choice(USERS), "tier": chance.choice(("firm", "lent"))}
        terms["priority"] = chance.randrange(3)
        if chance.random() < 0.3:
            terms["selector"] = {"model": "new"}
        if chance.random() < 0.5:
            terms["tolerations"] = [{"key": "spot", "operator": "Exists"}]
        return terms


WORKLOADS = {
    "plain": Plain(),
    "shapes": Shapes(),
    "priorities": Priorities(),
    "tree": Tree(),
    "quota": Quota(),
    "gangs": Gangs(),
    "lent_gangs": LentGangs(),
    "dra": Dra(),
    "dra_priorities": DraPriorities(),
    "fractions": Fractions(),
    "best_links": BestLinks(),
    "limits": Limits(),
    "frameworks": Frameworks(),
    "everything": Everything(),
}
