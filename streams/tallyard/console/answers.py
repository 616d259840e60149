"""The console's answers about one pool at one round."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec.structs import asdict, replace

from tallyard.cli.show.claim import detail
from tallyard.console import views
from tallyard.console.picture import Picture
from tallyard.console.store import Kind, Store
from tallyard.console.timeline import Absent
from tallyard.history import describe
from tallyard.history.explanation import explain
from tallyard.history.reports import Reports
from tallyard.history.roles import roles_view
from tallyard.history.steps import steps_in
from tallyard.history.views import Explanation, NodeView, RolesView, Step
from tallyard.ledger.node import Node
from tallyard.model.values import excerpt, role_is_within

MOST_ROUNDS_OF_A_CLAIM = 500
_REPORTS_TRIED = 3
"""The latest may have been rejected."""

NodeState = Literal["free", "failed", "drained", "revoked"]


class Page(NamedTuple):
    offset: int
    limit: int


class NodeFilter(NamedTuple):
    text: str
    label: str | None
    role: str | None
    state: NodeState | None


class Answers:
    def __init__(self, picture: Picture, store: Store, now: int = 0) -> None:
        self._ledger = picture.ledger
        self._picture, self._store, self._now = picture, store, now
        self._as_of = describe.as_of(picture.ledger, now)

    def nodes(self, wanted: NodeFilter, page: Page) -> views.NodeMap:
        names = sorted((node.name for node in self._matching(wanted)), key=natural)
        return views.NodeMap(
            **self._as_of,
            total=len(self._ledger.nodes),
            matching=len(names),
            nodes=list(map(self._picture.drawn, names[page.offset : sum(page)])),
        )

    def node(self, name: str) -> NodeView:
        if name not in self._ledger.nodes:
            raise Absent(f"no node {excerpt(name)} is up at round {self._ledger.round_seq}")
        return describe.node_view(self._ledger, name, self._reports(name), self._now)

    def roles(self) -> RolesView:
        return replace(roles_view(self._ledger), **self._as_of)

    def waiting(self, text: str, role: str | None, page: Page) -> views.Waiting:
        everyone, text = self._ledger.waiting.values(), text.casefold()
        matching = [
            claim
            for claim in everyone
            if text in claim.name.casefold() and (not role or role_is_within(claim.spec.role, role))
        ]
        waiters = []
        if shown := nsmallest(sum(page), matching, key=attrgetter("arrival"))[page.offset :]:
            from tallyard.allocation.explain import Examiner  # Loads the kernels.

            reasons = Examiner(self._ledger, shown[0]).scheduler.reasons
            for claim in shown:
                reason, why = reasons.why_waiting(claim)
                row = describe.claim_row(claim)
                waiters.append(views.Waiter(claim=row, reason=reason, detail=why))
        return views.Waiting(
            **self._as_of,
            total=len(everyone),
            matching=len(matching),
            by_role=dict(Counter(claim.spec.role for claim in everyone).most_common()),
            claims=waiters,
        )

    def claim(self, name: str) -> views.ClaimPage:
        steps, claim, live = self._steps_of(name), self._ledger.claims.get(name), None
        if claim is not None:
            reports = self._reports(claim.grant.node) if claim.grant else None
            live = describe.claim_view(self._ledger, name, reports, self._now)
        return views.ClaimPage(
            **self._as_of,
            claim=name,
            live=live,
            steps=list(map(told, steps)),
            trimmed=not steps or steps[0].what not in ("claim", "accept", "reject"),
        )

    def explanation(self, name: str) -> Explanation:
        return explain(self._ledger, name, self._steps_of(name), now=self._now)

    def search(self, text: str, most: int) -> Iterator[views.Match]:
        """At most so many of each kind."""
        ledger, folded = self._ledger, text.casefold()

        def best(names: Iterable[str]) -> list[str]:
            found = (name for name in names if folded in name.casefold())
            return nsmallest(most, found, key=lambda name: (name != text, len(name), name))

        def match(kind: Literal["node", "claim", "role", "label"], *says: str) -> views.Match:
            return views.Match(pool=ledger.pool, kind=kind, name=says[0], detail=says[1])

        for name in best(ledger.nodes):
            yield match("node", name, _count(len(ledger.nodes[name].claims), "claim"))
        begun = self._store.claims_beginning(text, ledger.round_seq, most)
        for name in best({*begun, *best(ledger.claims)}):
            claim = ledger.claims.get(name)
            where = f" on {claim.grant.node}" if claim and claim.grant else ""
            yield match("claim", name, describe.phase_of(claim) + where if claim else "ended")
        for name in best(ledger.roles):
            yield match("role", name, "")
        pairs = Counter(pair for node in ledger.nodes.values() for pair in node.spec.labels.items())
        labels = {f"{key}={value}": count for (key, value), count in pairs.items()}
        for name in best(labels):
            yield match("label", name, _count(labels[name], "node"))

    def _matching(self, wanted: NodeFilter) -> Iterable[Node]:
        nodes: Iterable[Node] = self._ledger.nodes.values()
        if text := wanted.text.casefold():
            nodes = (
                node
                for node in nodes
                if any(text in each.casefold() for each in (node.name, *_labels(node)))
            )
        if label := wanted.label:
            nodes = (node for node in nodes if label in _labels(node))
        if role := wanted.role:
            nodes = (
                node
                for node in nodes
                if any(role_is_within(claim.placed.role, role) for claim in node.claims.values())
            )
        if state := wanted.state:
            nodes = (node for node in nodes if self._is(node, state))
        return nodes

    def _is(self, node: Node, state: NodeState) -> bool:
        if state == "drained":
            return node.drained
        if state == "revoked":
            return any(claim.revoked for claim in node.claims.values())
        banks = self._picture.drawn(node.name).devices.values()
        found = any(cells.state == state for bank in banks for cells in bank)
        return found and not (state == "free" and node.drained)

    def _steps_of(self, name: str) -> list[Step]:
        until = self._ledger.round_seq
        seqs = self._store.naming(Kind.CLAIM, name, until, MOST_ROUNDS_OF_A_CLAIM)
        steps = [step for each in self._store.rounds(seqs[::-1]) for step in steps_in(each, name)]
        if not steps and name not in self._ledger.claims:
            raise Absent(f"the journal names no claim {excerpt(name)} up to round {until}")
        return steps

    def _reports(self, node: str) -> Reports:
        reports = Reports()
        seqs = self._store.naming(Kind.REPORT, node, self._ledger.round_seq, _REPORTS_TRIED)
        for record in self._store.rounds(seqs[::-1]):
            reports.observe(record)
        if not seqs:
            reports.complete(self._ledger)
        return reports


def decisions(store: Store, until: int, most: int) -> list[views.ToldStep]:
    """The latest commands, newest first."""
    steps = (
        Step(
            pool=record.pool,
            round=record.seq,
            time=record.time,
            what=str(command.__struct_config__.tag),
            message=command,
        )
        for record in store.rounds(store.deciding(until, most))
        for command in reversed(record.commands)
    )
    return list(map(told, islice(steps, most)))


def told(step: Step) -> views.ToldStep:
    return views.ToldStep(**asdict(step), says=detail(step))


@lru_cache(maxsize=1 << 17)
def natural(name: str) -> tuple[str, str]:
    """A key by which `node-9` comes before `node-10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _labels(node: Node) -> Iterator[str]:
    return (f"{key}={value}" for key, value in node.spec.labels.items())


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
