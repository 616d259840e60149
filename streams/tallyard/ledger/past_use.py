"""What each role has used lately: the mean of its use over time, halved every half-life.

Decay is applied to all roles together in steps, so that between steps a role's place in the fair
order changes only when its own use does.
"""

from tallyard.ledger.roles import Role
from tallyard.model.resources import Amounts, add_amounts

STEPS = 64
"""In a half-life."""
ENDED_ROLES_KEPT = 4096
"""Beyond so many roles with no claims, those that have used least are forgotten."""
BITS = 32
"""Remembered amounts have so many binary places."""
_ONE = 1 << BITS
_DECAY = 4248701965
"""2**(-1/STEPS), as a part of `_ONE`."""

Saved = list[tuple[str, int, dict[str, str]]]


class PastUse:
    def __init__(self, roles: dict[str, Role], totals: Amounts) -> None:
        self._roles, self._totals = roles, totals
        self.half_life_ms = 0
        self.by_role: dict[str, Amounts] = {}
        """With its children's, up to the last step or to the last change in its use."""
        self._settled: dict[str, int] = {}

    def configure(self, half_life_ms: int, now: int) -> None:
        if not half_life_ms:
            self.by_role, self._settled = {}, {}
        elif not self.half_life_ms:
            self._settled = {name: now for name, role in self._roles.items() if role.used}
            self.by_role = {name: {} for name in self._settled}
        else:
            self._settle_all(now)
        self.half_life_ms = half_life_ms

    def settle(self, role: Role, now: int) -> None:
        """Call it before the role's use changes."""
        for level in role.path:
            self._settle(level, now)
        if len(self.by_role) > len(self._roles) + 2 * ENDED_ROLES_KEPT:
            ended = sorted(
                (name for name in self.by_role if name not in self._roles), key=self._size
            )
            for name in ended[:-ENDED_ROLES_KEPT]:
                del self.by_role[name], self._settled[name]

    def advance(self, before: int, now: int) -> bool:
        """Whether a step has passed."""
        half_life = self.half_life_ms
        first, last = before * STEPS // half_life, now * STEPS // half_life
        if first == last:
            return False
        self._settle_all(-(-(first + 1) * half_life // STEPS))
        halvings, steps = divmod(last - first - 1, STEPS)
        kept = _DECAY**steps * _ONE >> BITS * steps >> min(halvings, BITS + 1)
        began = -(-last * half_life // STEPS)
        for name, past in list(self.by_role.items()):
            used = self._roles[name].used if name in self._roles else {}
            after = {n: (a * _DECAY >> BITS) * kept >> BITS for n, a in past.items()}
            add_amounts(after, ((n, a * (_ONE - kept)) for n, a in used.items()))
            self.by_role[name] = {n: a for n, a in after.items() if a >> BITS or n in used}
            self._settled[name] = began
            if not self.by_role[name] and not used:
                del self.by_role[name], self._settled[name]
        return True

    def save(self) -> Saved:
        """Amounts are text, since they pass 64 bits."""
        return [
            (name, self._settled[name], {n: str(amount) for n, amount in past.items()})
            for name, past in sorted(self.by_role.items())
        ]

    def load(self, saved: Saved, half_life_ms: int) -> None:
        self.half_life_ms = half_life_ms
        self._settled = {name: settled for name, settled, _ in saved}
        self.by_role = {name: {n: int(a) for n, a in past.items()} for name, _, past in saved}

    def _settle_all(self, now: int) -> None:
        for name in self.by_role.keys() & self._roles.keys():
            self._settle(self._roles[name], now)

    def _settle(self, role: Role, now: int) -> None:
        past = self.by_role.setdefault(role.name, {})
        if elapsed := now - self._settled.get(role.name, now):
            steps = min(elapsed * STEPS, self.half_life_ms)
            part = (_ONE - _DECAY) * _ONE // _DECAY * steps
            add_amounts(past, ((n, a * part // self.half_life_ms) for n, a in role.used.items()))
        self._settled[role.name] = now

    def _size(self, name: str) -> tuple[int, str]:
        parts = (a // self._totals[n] for n, a in self.by_role[name].items() if n in self._totals)
        return max(parts, default=0), name
