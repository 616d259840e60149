"""The console's answers about one pool at one round."""

from collections import Counter
from heapq import nsmallest
from itertools import islice
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from msgspec.structs import asdict, replace

from tallyard.console import views
from tallyard.console.jobs import JobFilter, job_list
from tallyard.console.past import Absent
from tallyard.console.picture import Picture
from tallyard.console.pool_map import NodeFilter, PoolMap
from tallyard.console.store import Store, decided_in
from tallyard.history import describe
from tallyard.history.explanation import explain
from tallyard.history.roles import roles_view
from tallyard.history.steps import Subject, detail, steps_in
from tallyard.history.views import Explanation, NodeView, RolesView, Step
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named
from tallyard.model.commands import AnyCommand
from tallyard.model.values import excerpt, role_is_within

MOST_ROUNDS_OF_A_CLAIM = 500
"""The latest may have been rejected."""

Activity = Literal["running", "waiting"]


class Page(NamedTuple):
    offset: int
    limit: int


class ClaimFilter(NamedTuple):
    role: str | None
    user: str | None
    state: Activity | None


class Answers:
    def __init__(self, picture: Picture, store: Store, now: int = 0) -> None:
        self._ledger = picture.ledger
        self._picture, self._store, self._now = picture, store, now
        self._as_of = describe.as_of(picture.ledger, now)

    def nodes(self, wanted: NodeFilter, page: Page) -> views.NodeMap:
        return nodes_on(self._picture.pool_map(), self._as_of, wanted, page)

    def node(self, name: str) -> NodeView:
        if name not in self._ledger.nodes:
            raise Absent(f"no node {excerpt(name)} is up at round {self._ledger.round_seq}")
        return describe.node_view(self._ledger, name, self._now)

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

            scheduler = Examiner(self._ledger, shown[0]).scheduler
            for claim in shown:
                reason, why = scheduler.why_waiting(claim)
                row = describe.claim_row(claim)
                waiters.append(views.Waiter(claim=row, reason=reason, detail=why))
        return views.Waiting(
            **self._as_of,
            total=len(everyone),
            matching=len(matching),
            by_role=dict(Counter(claim.spec.role for claim in everyone).most_common()),
            claims=waiters,
        )

    def claims(self, wanted: ClaimFilter, page: Page) -> views.Claims:
        """The oldest first."""
        matching = [
            claim
            for claim in self._ledger.claims.values()
            if wanted.state in (None, "running" if claim.grant else "waiting")
            and (not wanted.role or role_is_within(claim.spec.role, wanted.role))
        ]
        users = Counter(claim.spec.user for claim in matching if claim.spec.user)
        if wanted.user:
            matching = [claim for claim in matching if claim.spec.user == wanted.user]
        shown = nsmallest(sum(page), matching, key=attrgetter("arrival"))[page.offset :]
        return views.Claims(
            **self._as_of,
            matching=len(matching),
            by_user=dict(users.most_common()),
            claims=list(map(describe.claim_row, shown)),
        )

    def jobs(self, wanted: JobFilter, offsets: tuple[int, int], limit: int) -> views.JobList:
        return job_list(self._ledger, self._store, self._now, wanted, offsets, limit)

    def claim(self, name: str) -> views.ClaimPage:
        steps, live = self._steps_of(name), None
        if members := claims_named(self._ledger, name):
            live = describe.claim_view(self._ledger, members[0].name, self._now)
        return views.ClaimPage(
            **self._as_of,
            claim=name,
            live=live,
            steps=list(map(told, steps)),
            trimmed=not steps or steps[0].what not in ("claim", "accept", "reject"),
        )

    def explanation(self, name: str) -> Explanation:
        return explain(self._ledger, name, self._steps_of(name), now=self._now)

    def decisive_step(self, name: str) -> tuple[Explanation, Step | None]:
        """Its explanation so far, and the bind or revoke whose moment would add to that."""
        steps, wanted = self._steps_of(name), list[AnyCommand]()
        found = explain(self._ledger, name, steps, wanted.append, self._now)
        return found, next((step for step in steps if step.message in wanted), None)

    def explanation_with(self, name: str, then: Ledger | None) -> Explanation:
        return explain(self._ledger, name, self._steps_of(name), lambda _: then, self._now)

    def _steps_of(self, name: str) -> list[Step]:
        until = self._ledger.round_seq
        subject = Subject(name)
        seqs = self._store.naming(name, until, MOST_ROUNDS_OF_A_CLAIM)
        for claim in claims_named(self._ledger, name):
            subject.learn(claim.spec)
        steps = [
            step for each in self._store.rounds(seqs[::-1]) for step in steps_in(each, subject)
        ]
        if not steps and not claims_named(self._ledger, name):
            raise Absent(f"the journal names no claim {excerpt(name)} up to round {until}")
        return steps


def nodes_on(
    drawn: PoolMap, as_of: dict[str, Any], wanted: NodeFilter, page: Page
) -> views.NodeMap:
    tiles, matched = drawn.find(wanted)
    return views.NodeMap(
        **as_of,
        total=len(drawn.tiles),
        matching=len(tiles),
        matched=matched,
        nodes=[tile.drawn for tile in tiles[page.offset : sum(page)]],
    )


def decisions(store: Store, until: int, most: int) -> list[views.ToldStep]:
    """Newest first."""
    steps = (
        Step(
            pool=record.pool,
            round=record.seq,
            time=record.time,
            what=str(command.__struct_config__.tag),
            message=command,
        )
        for record in store.rounds(store.deciding(until, most))
        for command in reversed(decided_in(record))
    )
    return list(map(told, islice(steps, most)))


def told(step: Step) -> views.ToldStep:
    return views.ToldStep(**asdict(step), says=detail(step))
