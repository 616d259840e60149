"""Adoptions and accepts are bound after all of a round's events, so later ones can spoil them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from tallyard.ledger.claim_changes import new_claim
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.offer_changes import accepted_claims
from tallyard.ledger.windows import is_over, keeps_out, start_of
from tallyard.model.events import Accept, Claim, JournalEvent, NodeDown, NodeUp, Window
from tallyard.model.values import excerpt


class Lookahead:
    """Senders' events about nodes do not count, since they will be rejected."""

    def __init__(self, ledger: Ledger, events: Sequence[JournalEvent]) -> None:
        self._ledger = ledger
        self._events = events

    def problem(self, position: int) -> str | None:
        """The reason to reject that event."""
        event = self._events[position]
        if type(event) is Claim and event.adopt is not None and not event.adopt.wait:
            last = self._last_up_or_down.get(event.adopt.node, position)
            if last > position and type(self._events[last]) is NodeDown:
                return f"adopt: node {excerpt(event.adopt.node)} went down in the same round"
        if type(event) is Accept and (window := self._window_for(event, position)):
            return f"offers: window {excerpt(window.window)} takes their node in the same round"
        return None

    def _window_for(self, event: Accept, position: int) -> Window | None:
        ledger = self._ledger
        offer = ledger.offers.get(event.offers[0]) if event.offers else None
        if offer is None or offer.framework != event.framework or offer.node not in ledger.nodes:
            return None
        if offer.node not in self._windows and not ledger.nodes[offer.node].upcoming:
            return None
        tiers = {ledger.offers[name].tier for name in event.offers if name in ledger.offers}
        firm = "firm" in tiers and any(each.tier in (None, "firm") for each in event.claims)
        claims = (new_claim(ledger, spec) for spec in accepted_claims(ledger, event))
        ends = (ledger.time + c.limit_ms + ledger.settings.grace_ms for c in claims if c.limit_ms)
        end = max(ends, default=ledger.time + 1)
        later = (w for place, w in self._windows.get(offer.node, ()) if place > position)
        early = (w for w in later if start_of(w) < end and not is_over(ledger, w))
        begun = (w for w in ledger.nodes[offer.node].upcoming if start_of(w) <= ledger.time)
        return next((w for w in chain(early, begun) if keeps_out(w, offer.role, firm)), None)

    @cached_property
    def _last_up_or_down(self) -> dict[str, int]:
        return {
            event.node: position
            for position, event in enumerate(self._events)
            if isinstance(event, NodeUp | NodeDown) and event.sender is None
        }

    @cached_property
    def _windows(self) -> dict[str, list[tuple[int, Window]]]:
        """By node, with their positions in the round."""
        found: dict[str, list[tuple[int, Window]]] = {}
        for position, event in enumerate(self._events):
            if type(event) is Window and event.sender is None and not event.gone:
                for node in event.nodes:
                    found.setdefault(node, []).append((position, event))
        return found
