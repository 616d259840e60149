"""The form that usage history takes in a snapshot."""

from decimal import Decimal

import msgspec

from tallyard.allocation.usage.reports import Account
from tallyard.errors import TallyardError
from tallyard.ledger.ledger import Ledger
from tallyard.model.events import Usage
from tallyard.model.resources import decode_hook, encode_hook

POLICY = "usage"


class Saved(msgspec.Struct):
    accounts: dict[str, Account] = msgspec.field(default_factory=dict)
    estimator: bytes | None = None


_encoder = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number", order="sorted")
_decoder = msgspec.json.Decoder(Saved, dec_hook=decode_hook, float_hook=Decimal)


def to_bytes(saved: Saved) -> bytes:
    return _encoder.encode(saved)


def saved_in(ledger: Ledger) -> Saved:
    save = ledger.policy_savers.get(POLICY)
    data = save() if save else ledger.policy_state.get(POLICY)
    try:
        return _decoder.decode(data) if data else Saved()
    except msgspec.DecodeError as error:
        raise TallyardError(f"the snapshot's usage history is damaged: {error}") from None


def last_reports(ledger: Ledger) -> dict[str, tuple[int, Usage]]:
    """Each node's last believed report, with the time of its round.

    For a ledger that has no engine, this is as of its snapshot.
    """
    accounts = saved_in(ledger).accounts
    return {name: (each.received, each.report) for name, each in accounts.items() if each.report}
