"""A full pool's users, with every feature on. They answer commands, as real ones do."""

import random
import time
from itertools import count

from tallyard.model.commands import Bind, Offer, Prebind, Revoke
from tallyard.simulation.synthetic import PPU, ppu_claim, ppu_node

NODES, LIVE_CLAIMS = 4, 30
ROLES = ("eng/ml", "eng/web", "lab", "guest")
SENDER = "alice"
_TRUSTED = ("device_claims", "groups")
DRIVER = "ppu.example.com"
JOBS_POOL = "f"
"""Only this one runs jobs, since a referee may not know that they are queued again."""


class Traffic:
    """Until `upgrade`, it sends only what the first release knows."""

    def __init__(self, pool, seed):
        self.pool, self.random = pool, random.Random(seed)
        self._live, self._numbers, self._is_upgraded = {}, count(), False
        self._senders_claims, self._attempts = set(), {}

    def set_up(self):
        devices = [{"name": f"d{number}"} for number in range(4)]
        return [
            {"type": "pool", "oversubscription": {"estimator": "usage", "from": "all"}}
            | {"grace_ms": 2000, "starvation_ms": 5000, "prebind_timeout_ms": 3000},
            {"type": "role", "role": "eng", "weight": 2, "guarantee": {PPU: 16}},
            {"type": "role", "role": "guest", "limit": {PPU: 16}},
            {"type": "device_class", "name": "ppu"},
            *(ppu_node(number) for number in range(NODES)),
            {"type": "device_slice", "name": "s", "driver": DRIVER, "device_pool": "p"}
            | {"node": "node-0", "devices": devices},
            {"type": "subscribe", "framework": "f", "roles": ["lab"], "capabilities": ["lent"]},
        ]

    def upgrade(self):
        self._is_upgraded = True
        return [
            {"type": "pool", "fairness_half_life_ms": 60_000, "min_run_ms": 500, "stuck_ms": 5000},
            {"type": "role", "role": "lab", "max_run_ms": 60_000},
            {"type": "sender", "name": SENDER, "roles": ["eng"]},
            {"type": "budget", "group": "web", "revocations": 1},
        ]

    def step(self):
        draw, name = self.random.random(), f"node-{self.random.randrange(1, NODES)}"
        if draw < 0.01:
            return [{"type": "node_down", "node": name}, ppu_node(0) | {"node": name}]
        if draw < 0.02:
            health = {"type": "device_health", "node": name, "resource": PPU, "device": 0}
            return [health | {"healthy": self.random.random() < 0.5}]
        if draw < 0.03 and self._is_upgraded:
            start = int(time.time() * 1000) + 2000
            window = {"type": "window", "window": "w", "nodes": [name], "evict": True}
            return [window | {"from": start, "until": start + 3000}]
        if draw < 0.2:
            return [self._usage(name)]
        if len(self._live) >= LIVE_CLAIMS:
            return [self._release(self.random.choice(list(self._live)))]
        claims = self._claims()
        is_allowed = claims[0]["role"].startswith("eng") and claims[0].keys().isdisjoint(_TRUSTED)
        if self._is_upgraded and is_allowed:
            self._senders_claims.update(claim["claim"] for claim in claims)
            return [claim | {"sender": SENDER} for claim in claims]
        return claims

    def answer(self, command):
        if (name := getattr(command, "claim", None)) in self._live:
            self._live[name] = getattr(command, "node", None)
        if isinstance(command, Bind) and name.startswith("job-"):
            self._attempts[name] = command.attempt
        if isinstance(command, Revoke):
            return [self._release(name, is_revoked=True)]
        if isinstance(command, Prebind) and self.random.random() < 0.9:
            ack = {"type": "ack", "claim": name, "attempt": command.attempt, "step": "prebind"}
            return [ack | {"ok": self.random.random() < 0.9}]
        if isinstance(command, Offer):
            answer = {"framework": "f", "offers": [command.offer]}
            if self.random.random() < 0.7:
                return [answer | {"type": "decline"}]
            claim = {"claim": self._new_name(), "resources": {"cpu": 1}, "tier": command.tier}
            return [answer | {"type": "accept", "claims": [claim]}]
        return []

    def _new_name(self):
        self._live[name := f"claim-{next(self._numbers)}"] = None
        return name

    def _release(self, name, is_revoked=False):
        release = {"type": "release", "claim": name}
        if name in self._senders_claims:
            release["sender"] = SENDER
        if name in self._attempts:
            ended = {"status": self.random.choice((0, 0, 1)), "finished": True}
            outcome = {"signal": 15, "finished": False} if is_revoked else ended
            release |= {"attempt": self._attempts[name], "outcome": outcome}
        if not (is_revoked and name in self._attempts):
            self._live.pop(name, None)
        return release

    def _usage(self, node):
        spike = 40 if self.random.random() < 0.05 else 1
        running = [name for name, where in self._live.items() if where == node]
        used = {name: {"cpu": spike * self.random.randint(1, 4)} for name in running}
        return {"type": "usage", "node": node, "claims": used}

    def _claims(self):
        choice, draw = self.random.choice, self.random.random()
        claim = ppu_claim("", choice((1, 1, 2, 4, 8)), choice(ROLES)) | {
            "tier": choice(("firm", "lent", "lent")),
            "priority": choice((0, 0, 5)),
            "prebind": self.random.random() < 0.2,
            "throttleable": self.random.random() < 0.5,
        }
        if self._is_upgraded and self.random.random() < 0.3:
            claim["max_run_ms"] = choice((2000, 20_000))
        if draw < 0.1:
            claim |= {"tier": "scavenged", "resources": {"cpu": 4}}
        elif draw < 0.15:
            wanted = {"name": "w", "requests": [{"name": "r", "device_class": "ppu"}]}
            claim |= {"resources": {"cpu": 1}, "device_claims": [wanted]}
        elif draw < 0.25:
            elastic = {"max": 3} if self._is_upgraded and draw < 0.2 else {}
            claim["gang"] = {"name": f"gang-{next(self._numbers)}", "size": 2, **elastic}
            return [claim | {"claim": self._new_name()} for _ in range(2 + len(elastic))]
        elif draw < 0.35 and self._is_upgraded:
            claim |= {"groups": ["web"], "apart": [{"group": "web"}]}
        elif draw < 0.6 and self._is_upgraded and self.pool == JOBS_POOL:
            return self._job(claim | {"prebind": False})
        return [claim | {"claim": self._new_name()}]

    def _job(self, member):
        name = f"job-{next(self._numbers)}"
        member |= {"job": {"name": name}, "gang": {"name": name, "size": 2, "apart": True}}
        names = [f"{name}.{letter}" for letter in "ab"]
        self._live |= dict.fromkeys(names)
        return [member | {"claim": each} for each in names]
