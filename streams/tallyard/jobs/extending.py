"""The events that set the time limit of whatever a name stands for."""

from tallyard.errors import TallyardError
from tallyard.formats.human import human_duration
from tallyard.jobs.names import ended_as
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named
from tallyard.model.events import Extend


def extension(ledger: Ledger, name: str, limit_ms: int, now: int) -> tuple[list[Extend], list[str]]:
    """An event for each task or gang, and the names of those that are already being stopped."""
    claims = claims_named(ledger, name)
    if not claims:
        ended = ended_as(ledger, name)
        raise TallyardError(f"{name} has already ended" + (f": {ended[1]}" if ended else ""))
    events: dict[str, Extend] = {}
    stopping: dict[str, None] = {}
    for claim in claims:
        whole = claim.spec.gang.name if claim.spec.gang else claim.name
        if claim.revoked:
            stopping[whole] = None
        elif claim.bound and (ran_ms := now - claim.placed.time) >= limit_ms:
            raise TallyardError(
                f"--to: {whole} has already run for {human_duration(ran_ms)}, so a limit of "
                f"{human_duration(limit_ms)} would end it now; nothing was changed"
            )
        else:
            events[whole] = Extend(pool=ledger.pool, claim=claim.name, max_run_ms=limit_ms)
    return list(events.values()), [whole for whole in stopping if whole not in events]
