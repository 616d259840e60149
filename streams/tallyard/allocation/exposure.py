"""Which top roles could lose a borrower to fairness, so that a claimant need look at no others."""

from itertools import count

from sortedcontainers import SortedList

from tallyard.allocation.shares import Shares
from tallyard.ledger.accounts import charged
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.roles import Role

FEW_BORROWERS = 16
"""A role with more is judged by its whole share, which one borrower hardly moves."""


class Exposure:
    def __init__(self, ledger: Ledger, shares: Shares) -> None:
        self._ledger = ledger
        self._shares = shares
        self._ranked: SortedList[tuple[int, int, Role]] = SortedList()
        self._entries: dict[Role, tuple[int, int, Role]] = {}
        self._serials = count()

    def at_least(self, share: int) -> list[Role]:
        """Every top role that could lose a borrower and keep this share, and maybe a few more."""
        self._catch_up()
        return [entry[2] for entry in self._ranked.islice(self._ranked.bisect_left((share,)))]  # type: ignore[arg-type]

    def _catch_up(self) -> None:
        changed = self._shares.take_changed_tops()
        if changed is None:
            self._ranked.clear()
            self._entries.clear()
            changed = [role for role in self._ledger.roles.values() if role.parent is None]
        for top in changed:
            if (entry := self._entries.pop(top, None)) is not None:
                self._ranked.remove(entry)
            if top.borrowers:
                entry = self._entries[top] = (self._most_kept(top), next(self._serials), top)
                self._ranked.add(entry)

    def _most_kept(self, top: Role) -> int:
        ledger, party = self._ledger, (top, False)
        if len(top.borrowers) > FEW_BORROWERS:
            return self._shares.held_share(party)
        losses = {charged(ledger, ledger.claims[name].placed) for name in top.borrowers}
        return max(self._shares.held_share(party, loss.amounts, -1) for loss in losses)
