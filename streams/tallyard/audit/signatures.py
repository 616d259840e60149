"""Checks that each pool's head is signed. A worker with a key signs every head that it commits."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tallyard.audit.pool import PoolAudit
from tallyard.audit.verdict import Check, Unsound
from tallyard.formats.human import counted
from tallyard.formats.signatures import PublicKey
from tallyard.history.journal import name_some
from tallyard.model.events import Resume
from tallyard.model.record import Record
from tallyard.model.values import excerpt


class Signatures:
    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self._keys = {key.name: key for key in keys}
        self._signed_to: dict[str, int] = {}
        self._inherited: dict[str, int] = {}
        """By pool, the last round that a worker found unsigned when it took the pool over."""
        self._good = Counter[str]()
        self._other_keys: set[str] = set()

    def follow(self, record: Record, first_round: int) -> None:
        pool, key = record.pool, self._keys.get(record.signed_by or "")
        is_take_over = bool(record.events) and type(record.events[0]) is Resume
        if is_take_over and self._signed_to.get(pool, first_round - 1) < record.seq - 1:
            self._inherited[pool] = record.seq - 1
        if key is None:
            if record.signed_by and len(self._other_keys) < 5:
                self._other_keys.add(excerpt(record.signed_by))
        elif key.has_signed(record):
            self._signed_to[pool] = record.seq
            self._good[key.name] += 1
        else:
            reason = "its signature does not match: it, or a round before it, was rewritten"
            raise Unsound("signatures", pool, record.seq, reason)

    def finish(self, pools: Mapping[str, PoolAudit]) -> None:
        for name, pool in sorted(pools.items()) if self._keys else ():
            reach = self._signed_to.get(name, pool.first_round - 1)
            if reach < pool.last_round:
                found = (
                    f"the signatures reach round {reach}"
                    if name in self._signed_to
                    else "no round is signed"
                )
                reason = (
                    f"{found}, of {pool.last_round}: the rest was rewritten, "
                    f"or a worker lacked the key{self._others()}"
                )
                raise Unsound("signatures", name, reach + 1, reason)

    def check(self, pools: Mapping[str, PoolAudit]) -> list[Check]:
        if not self._keys:
            return [Check("signatures", "skipped", "needs --key")] * bool(self._other_keys)
        keys = " and ".join(self._good) or "no key"
        signed = counted(len(self._signed_to), "pool")
        detail = (
            f"{counted(self._good.total(), 'signature')} by {keys} reach the last round of {signed}"
        )
        if late := [f"{pool} up to round {seq}" for pool, seq in sorted(self._inherited.items())]:
            detail += f"; a worker found rounds unsigned, and vouched for them: {name_some(late)}"
        if unseen := sorted(pools.keys() - self._signed_to.keys()):
            detail += f"; no round is left of {name_some(unseen)}"
        return [
            Check("signatures", "partial" if late or unseen else "passed", detail + self._others())
        ]

    def _others(self) -> str:
        names = ", ".join(sorted(self._other_keys))
        return f"; give --key also for {names}, if that is yours" * bool(names)
