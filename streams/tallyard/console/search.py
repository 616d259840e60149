"""Finds nodes, claims, roles and labels by a part of their names, in any case."""

from collections import Counter
from collections.abc import Iterable
from heapq import nsmallest
from typing import NamedTuple

from tallyard.console.store import Store
from tallyard.console.views import Match, Matches, MatchKind
from tallyard.formats.human import counted
from tallyard.history.describe import phase_of
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named


class Found(NamedTuple):
    kind: MatchKind
    total: int
    best: list[Match]


def search(ledger: Ledger, store: Store, text: str, most: int) -> list[Found]:
    """At most so many of each kind. The store knows the claims that have ended."""
    folded = text.casefold()

    def holding(names: Iterable[str]) -> list[str]:
        return [name for name in names if folded in name.casefold()]

    pairs = Counter(pair for node in ledger.nodes.values() for pair in node.spec.labels.items())
    labels = {f"{key}={value}": count for (key, value), count in pairs.items()}
    stored, stored_total = store.claims_holding(text, ledger.round_seq, most)
    live = holding(ledger.claims)

    def detail(kind: MatchKind, name: str) -> str:
        if kind == "claim":
            claim = next(iter(claims_named(ledger, name)), None)
            where = f" on {claim.grant.node}" if claim and claim.grant else ""
            return phase_of(claim) + where if claim else "ended"
        if kind == "node":
            return counted(len(ledger.nodes[name].claims), "claim")
        return counted(labels[name], "node") if kind == "label" else ""

    def found(kind: MatchKind, names: list[str], total: int = 0) -> Found:
        best = nsmallest(most, names, key=lambda name: _rank(name, text))
        matches = [Match(pool=ledger.pool, kind=kind, name=n, detail=detail(kind, n)) for n in best]
        return Found(kind, max(total, len(names)), matches)

    return [
        found("node", holding(ledger.nodes)),
        found("claim", list({*stored, *live}), stored_total),
        found("role", holding(ledger.roles)),
        found("label", holding(labels)),
    ]


def merged(found: Iterable[Found], text: str, offset: int, limit: int) -> Matches:
    """One page of each kind, over all pools. A name that is the whole text comes first."""
    totals: Counter[MatchKind] = Counter()
    by_kind: dict[MatchKind, list[Match]] = {}
    for kind, total, best in found:
        totals[kind] += total
        by_kind.setdefault(kind, []).extend(best)
    ranked = (sorted(each, key=lambda m: _rank(m.name, text)) for each in by_kind.values())
    matches = [match for each in ranked for match in each[offset : offset + limit]]
    matches.sort(key=lambda match: match.name.casefold() != text.casefold())
    return Matches(matches=matches, totals=dict(+totals))


def _rank(name: str, text: str) -> tuple[bool, int, str]:
    return name != text, len(name), name
