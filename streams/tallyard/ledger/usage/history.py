"""Each node's reports and the estimator that learns from them: part of the ledger's state."""

from decimal import Decimal

import msgspec

from tallyard.errors import TallyardError
from tallyard.ledger.node import Node
from tallyard.ledger.timers import Timers
from tallyard.ledger.usage.reports import Account
from tallyard.model.oversubscription import Oversubscription
from tallyard.model.resources import decode_hook, encode_hook
from tallyard.model.settings import Settings
from tallyard.oversubscription import ESTIMATOR_GROUP, Estimator, Sample
from tallyard.plugins import load_extension


class _Saved(msgspec.Struct):
    accounts: dict[str, Account] = msgspec.field(default_factory=dict)
    estimator: bytes | None = None


_encoder = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number", order="sorted")
_decoder = msgspec.json.Decoder(_Saved, dec_hook=decode_hook, float_hook=Decimal)


class UsageHistory:
    def __init__(self) -> None:
        self.accounts: dict[str, Account] = {}
        self.estimator: Estimator | None = None
        self.staleness = Timers()
        """When each node's last report goes stale, on the ledger's `uptime` clock."""

    def learn(self, node: Node, account: Account, setting: Oversubscription) -> None:
        """Gives the estimator a believed report."""
        for resource in setting.covered() if setting.estimates else ("cpu",):
            uses, held = {}, 0
            for reading, holds, used in account.owners(node, resource, setting):
                uses[str(reading.grant)] = used
                held += holds
            before = account.sampled.get(resource, {})
            if not uses.items() <= before.items() or resource not in account.steady_since:
                account.steady_since[resource] = account.measured
            capacity = node.spec.resources.amounts.get(resource, 0)
            if self.estimator is not None and uses and capacity:
                used, shift = sum(uses.values()), _shift(before, uses)
                sample = Sample(node.name, resource, account.measured, capacity, held, used, shift)
                account.headroom[resource] = max(0, int(self.estimator.predict(sample)) - used)
            if uses:
                account.sampled[resource] = uses

    def reconfigure(self, before: Oversubscription, after: Oversubscription) -> None:
        """What was learned is kept if the estimator and its source stay the same."""
        goes_on = (before.estimator, before.source) == (after.estimator, after.source)
        self._start_estimator(after, self._learned() if goes_on else None)
        for account in () if goes_on else self.accounts.values():
            account.headroom.clear()

    def set_stale_ms(self, stale_ms: int) -> None:
        self.staleness = Timers()
        for name, account in self.accounts.items():
            if account.fresh:
                self.staleness.set((name,), account.measured + stale_ms)

    def forget(self, node: str) -> None:
        if self.accounts.pop(node, None) is not None:
            self.staleness.cancel((node,))
            if self.estimator is not None:
                self.estimator.forget(node)

    def save(self) -> bytes:
        return _encoder.encode(_Saved(self.accounts, self._learned()))

    def load(self, data: bytes | None, settings: Settings, nodes: dict[str, Node]) -> None:
        try:
            saved = _decoder.decode(data) if data else _Saved()
        except msgspec.DecodeError as error:
            raise TallyardError(f"the snapshot's usage history is damaged: {error}") from None
        self.accounts = {name: each for name, each in saved.accounts.items() if name in nodes}
        self._start_estimator(settings.oversubscription, saved.estimator)
        self.set_stale_ms(settings.usage_stale_ms)

    def _start_estimator(self, setting: Oversubscription, learned: bytes | None) -> None:
        self.estimator = make_estimator(setting)
        if self.estimator is not None and learned is not None:
            self.estimator.load(learned)

    def _learned(self) -> bytes | None:
        return self.estimator.save() if self.estimator is not None else None


def make_estimator(setting: Oversubscription) -> Estimator | None:
    """None if the setting needs none, or if it is not installed."""
    if setting.estimator == "usage":
        from tallyard.ledger.usage.peaks import PeakEstimator  # it loads numba

        return PeakEstimator(setting)
    factory = load_extension(ESTIMATOR_GROUP, setting.estimator) if setting.estimates else None
    return factory(setting) if factory else None


def _shift(before: dict[str, int], after: dict[str, int]) -> int:
    if before.keys() == after.keys():
        return 0
    came = sum(used for grant, used in after.items() if grant not in before)
    return came - sum(used for grant, used in before.items() if grant not in after)
