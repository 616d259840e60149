"""Gives claims the spots that were found for them."""

from tallyard.allocation.gangs import Seating
from tallyard.allocation.grants import grant_for
from tallyard.allocation.offers import Offerer
from tallyard.allocation.plugins import Plugins
from tallyard.allocation.request import Spot
from tallyard.allocation.round import Round
from tallyard.ledger import accounts
from tallyard.ledger.claim import ClaimState


class Granter:
    def __init__(self, round: Round, plugins: Plugins, offerer: Offerer) -> None:
        self._round = round
        self._ledger = round.ledger
        self._plugins = plugins
        self._offerer = offerer

    def reserve(self, seating: Seating) -> tuple[ClaimState, Spot] | None:
        """The seat that a plug-in refused, after those before it have been unreserved."""
        if self._plugins.active:
            for number, (claim, spot) in enumerate(seating):
                if not self._plugins.reserve(claim, spot):
                    for earlier, its_spot in reversed(seating[:number]):
                        self._plugins.unreserve(earlier, earlier.attempt + 1, its_spot.node.name)
                    return claim, spot
        return None

    def grant(self, seating: Seating) -> None:
        ledger = self._ledger
        ranks = self._free_ranks(seating[0][0]) if seating else []
        for claim, spot in seating:
            gang = claim.spec.gang
            if spot.node.offers:
                with accounts.holds_lifted(ledger, ledger.gang_of(claim) if claim.hold else []):
                    doomed = self._offerer.in_the_way(spot)
                self._offerer.rescind(doomed, "claimed")
            self._round.add(grant_for(ledger, claim, spot, ranks.pop() if gang and ranks else None))
            if gang is not None or claim.framework is not None:
                ledger.changes.queue[claim] = None
            if gang is not None and claim.in_prebind:
                ledger.changes.fresh_gangs.setdefault(gang.name, []).append(spot.node)

    def _free_ranks(self, member: ClaimState) -> list[int]:
        """The lowest last. A replacement takes the rank of the member that ended."""
        if member.spec.gang is None:
            return []
        taken = {other.grant.rank for other in self._ledger.gang_of(member) if other.grant}
        return [rank for rank in reversed(range(member.spec.gang.size)) if rank not in taken]
