"""Who is ready to be tried: single claims, and the members of gangs that are placed together."""

from tallyard.allocation.fit.needs import Needs
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.gang import GangState
from tallyard.ledger.ledger import Ledger


class Waiter:
    __slots__ = ("could_run", "head", "judged_in", "members", "needs", "since", "unready")

    needs: Needs
    """Set when it is filed."""

    def __init__(self, members: list[ClaimState], since: int) -> None:
        self.members = members
        self.head = members[0]
        self.since = since
        """Until its last member came, a gang waited for members, not for room."""
        self.could_run, self.judged_in = False, 0
        """Whether it could run on empty nodes, and in which of the mirror's shape epochs."""
        self.unready = 0
        """The member whose held room was last found to be taken still."""


def is_ready(claim: ClaimState) -> bool:
    spec = claim.spec
    return claim.retry_at is None and spec.adopt is None and spec.blocked is None and not claim.held


def units_of(gang: GangState) -> list[list[ClaimState]]:
    """The members that it lacks to run, together; once it runs, each further member alone."""
    if not gang.waiting or not gang.is_complete:
        return []
    waiting = [member for member in gang.members.values() if member.grant is None]
    missing = gang.spec.size - gang.running
    return [waiting[:missing]] if missing > 0 else [[member] for member in waiting]


def unit_of(ledger: Ledger, claim: ClaimState) -> list[ClaimState]:
    """Those that a waiting claim waits with, or behind."""
    if claim.spec.gang is None:
        return [claim]
    gang = ledger.gangs[claim.spec.gang.name]
    return [claim] if gang.running >= gang.spec.size else next(iter(units_of(gang)), [claim])


def waiters_of(gang: GangState) -> list[Waiter]:
    units = [unit for unit in units_of(gang) if all(map(is_ready, unit))]
    if not units or gang.running >= gang.spec.size:
        return [Waiter(unit, unit[0].since) for unit in units]
    return [Waiter(units[0], max(member.since for member in units[0]))]
