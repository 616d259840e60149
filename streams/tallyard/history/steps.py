"""Everything that the journal says of one claim."""

from collections.abc import Iterable, Iterator

from tallyard.history import views
from tallyard.model.commands import Reject, Revoke
from tallyard.model.events import Accept, Invalid
from tallyard.model.record import Record


def claim_history(records: Iterable[Record], claim: str) -> views.ClaimHistory:
    """A name that was used again, or in several pools, has all its lives here."""
    steps: list[views.Step] = []
    first_rounds: dict[str, int] = {}
    for record in records:
        first_rounds.setdefault(record.pool, record.seq)
        steps += steps_in(record, claim)
    steps.sort(key=lambda step: step.pool)
    pools = {step.pool for step in steps} or first_rounds
    trimmed = any(first_rounds[pool] > 1 for pool in pools)
    return views.ClaimHistory(claim=claim, steps=steps, trimmed=trimmed)


def steps_in(record: Record, claim: str) -> Iterator[views.Step]:
    """In the order in which they took effect. A rejected event appears as its `reject` alone."""
    rejected = {command.event for command in record.commands if type(command) is Reject}
    named = {
        position
        for position, event in enumerate(record.events)
        if getattr(event, "claim", None) == claim
        or (type(event) is Accept and any(spec.claim == claim for spec in event.claims))
    }
    events = [record.events[position] for position in sorted(named - rejected)]
    decided = [
        ((command.seq, 0), command)
        for command in record.commands
        if getattr(command, "claim", None) == claim
        or (type(command) is Revoke and command.gainer == claim)
        or (type(command) is Reject and command.event in named)
    ]
    noted = [((n.after, 1), n) for n in record.notes if getattr(n, "claim", None) == claim]
    in_order = [message for _, message in sorted([*decided, *noted], key=lambda pair: pair[0])]
    for message in [*(event for event in events if type(event) is not Invalid), *in_order]:
        gains = type(message) is Revoke and message.claim != claim
        what = "gains" if gains else str(message.__struct_config__.tag)
        yield views.Step(
            pool=record.pool, round=record.seq, time=record.time, what=what, message=message
        )
