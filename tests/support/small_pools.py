"""Random small pools with an owner's claim to come, and a brute-force model of its choices.

The model knows nothing of the engine: it reads the events sent and the commands that came back.
"""

import random
from collections import Counter
from itertools import combinations, combinations_with_replacement

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.model.commands import Bind, Revoke

GPU = "nvidia.com/gpu"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
TOLERATIONS = [{"key": "dedicated", "operator": "Exists"}]
OTHERS = ["eng/web", "eng/web/a", "eng", "ads", "ads/x"]
OWNER = "eng/ml"


class SmallPool:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.engine, self.time = Engine("default"), 0
        self.specs, self.running, self.revoked = {}, {}, {}
        self.nodes = {f"n{i}": self._node(f"n{i}") for i in range(chance.randint(2, 4))}
        self.members = chance.choice([1, 1, 1, 2, 3])
        self.need = {GPU: chance.choice([1, 2, 4]), "cpu": chance.choice([1, 4])}
        self.selector = chance.choice([{}, {"model": "new"}])
        self.tolerations = chance.choice([[], TOLERATIONS])
        self.limits = {"eng": chance.choice([8, 12, 100]), "ads": chance.choice([6, 100])}
        guarantee = {GPU: self.need[GPU] * self.members}
        owner = {"guarantee": guarantee, "selector": self.selector, "tolerations": self.tolerations}
        roles = [
            {"type": "role", "role": role, "limit": {GPU: most}, "weight": chance.choice([1, 3])}
            for role, most in self.limits.items()
        ]
        quiet = {"type": "pool", "starvation_ms": 10**12}
        self.send([quiet, *roles, {"type": "role", "role": OWNER, **owner}, *self.nodes.values()])

    def fill(self):
        """Others come, and revoke each other, until nothing more moves."""
        for number in range(self.random.randint(6, 14)):
            self.time += self.random.choice([1000, 60_000, 3_600_000])
            self.send(self._job(f"j{number}"))
            while self.revoked:
                self.release(list(self.revoked))
        self.release([name for name in self.specs if name not in self.running])
        while self.revoked:
            self.release(list(self.revoked))
        self.time += 60_000

    def ask(self):
        """Sends the owner's claims, and returns their names."""
        gang = {"gang": {"name": "owner", "size": self.members}} if self.members > 1 else {}
        fields = {"role": OWNER, "selector": self.selector, "tolerations": self.tolerations, **gang}
        names = [f"owner.{rank}" for rank in range(self.members)]
        self.send([{"type": "claim", "claim": n, "resources": self.need, **fields} for n in names])
        return names

    def release(self, names):
        for name in names:
            for table in (self.specs, self.running, self.revoked):
                table.pop(name, None)
        self.send([{"type": "release", "claim": name} for name in names])

    def send(self, events):
        self.specs |= {event["claim"]: event for event in events if event["type"] == "claim"}
        for command in self.engine.round(self.time, list(map(event_from, events))).commands:
            if type(command) is Bind:
                self.running[command.claim] = command
            elif type(command) is Revoke:
                self.revoked[command.claim] = command

    def lent_jobs(self):
        """The names of the members of each job that could be revoked."""
        jobs = {}
        for name, bind in self.running.items():
            if bind.tier == "lent":
                jobs.setdefault(name.partition(".")[0], set()).add(name)
        return list(jobs.values())

    def choices(self):
        """Every set of whole jobs without which the owner could run."""
        jobs = self.lent_jobs()
        sets = (c for count in range(len(jobs) + 1) for c in combinations(jobs, count))
        return [victims for c in sets if self.could_run_without(victims := set().union(*c))]

    def could_run_without(self, victims):
        free = {name: Counter(node["resources"]) for name, node in self.nodes.items()}
        under_limit = self.limits["eng"] - self.need[GPU] * self.members
        for name, bind in self.running.items():
            if name not in victims and bind.role != OWNER:
                free[bind.node].subtract(self.specs[name]["resources"])
                under_limit -= self.specs[name]["resources"][GPU] * bind.role.startswith("eng")
        usable = [name for name, node in self.nodes.items() if self._admits(node)]
        return under_limit >= 0 and any(
            all(
                free[n][r] >= a * count
                for n, count in Counter(seats).items()
                for r, a in self.need.items()
            )
            for seats in combinations_with_replacement(usable, self.members)
        )

    def _admits(self, node):
        is_selected = self.selector.items() <= node["labels"].items()
        return is_selected and (not node["taints"] or bool(self.tolerations))

    def _node(self, name):
        chance = self.random
        return {
            "type": "node_up",
            "node": name,
            "resources": {GPU: chance.choice([4, 8]), "cpu": chance.choice([16, 32])},
            "labels": {"model": chance.choice(["new", "new", "old"])},
            "taints": chance.choice([[], [], [TAINT]]),
        }

    def _job(self, name):
        chance = self.random
        size, cards = chance.choice([1, 1, 1, 2, 3]), chance.choice([1, 1, 2, 4])
        fields = {
            "type": "claim",
            "resources": {GPU: cards, "cpu": cards * chance.choice([1, 2, 4])},
            "role": chance.choice(OTHERS),
            "tier": chance.choice(["lent", "lent", "lent", "firm"]),
            "priority": chance.choice([0, 0, 0, 1]),
            "tolerations": chance.choice([[], TOLERATIONS]),
        }
        if size > 1:
            fields["gang"] = {"name": name, "size": size}
        return [fields | {"claim": f"{name}.{rank}"} for rank in range(size)]
