"""Why a claim waits, and what would change that."""

from collections import Counter
from collections.abc import Iterator

from tallyard.allocation.explain import Examiner, Failure
from tallyard.allocation.queue.waiters import unit_of
from tallyard.formats.human import human_duration, human_time
from tallyard.history import views
from tallyard.history.describe import as_of
from tallyard.history.obstacles import remedies_for_obstacles
from tallyard.history.wording import amount_of, some
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.notes import Plan

Failures = dict[Failure, list[Node]]

_EXAMPLES = 3
_SAYS = {
    "drained": "drained",
    "selector": "labels do not match its selector or affinity",
    "taint": "the taint {} is not tolerated",
    "size": "too little {}, even when empty",
    "health": "too few {} are healthy",
    "free": "too little {} is free",
    "ports": "a port is taken",
    "supply": "too little scavenged supply of {}",
    "devices": "the free {} are unhealthy, or in parts too small",
    "links": "the free {} are not as well linked as an empty node's",
    "structured": "no free devices meet its device claims",
    "limit": "it fits, but for the limit of role {}",
    "guarantee": "it fits, but may not be firm there",
    "reservation": "it fits, but only in another role's reservation",
    "peers": "it fits, but must be {}",
    "volumes": "it fits, but the node is at its limit of volumes of {}",
    "window": "it fits, but would not end before window {}",
    "set_aside": "it fits, but the room is planned for {}",
    "plugin": "it fits, but plug-in {} says no",
    "fits": "it fits",
}


def node_tests(failures: Failures) -> list[views.NodeTest]:
    return [
        views.NodeTest(
            test=failure.test,
            subject=failure.subject,
            says=_SAYS[failure.test].format(failure.subject),
            nodes=len(nodes),
            examples=[node.name for node in nodes[:_EXAMPLES]],
        )
        for failure, nodes in failures.items()
    ]


def why_waiting(ledger: Ledger, claim: ClaimState, now: int) -> views.Explanation:
    examiner = Examiner(ledger, claim)
    failures = examiner.failures() if claim.spec.adopt is None else {}
    reason, detail = examiner.scheduler.why_waiting(claim)
    advice = _Advice(ledger, claim, examiner, failures)
    return views.Explanation(
        **as_of(ledger, now),
        claim=claim.name,
        state="waiting",
        reason=reason,
        summary=f"It has waited {human_duration(now - claim.since)} ({reason}): {detail}.",
        nodes=len(ledger.nodes),
        tests=node_tests(failures),
        because=list(advice.because()),
        remedies=list(advice.remedies(reason)),
    )


class _Advice:
    def __init__(
        self, ledger: Ledger, claim: ClaimState, examiner: Examiner, failures: Failures
    ) -> None:
        self._ledger, self._claim, self._spec = ledger, claim, claim.spec
        self._examiner, self._failures = examiner, failures
        self._tests = {failure.test for failure in failures}
        self._members = [member for member in ledger.gang_of(claim) if member.grant is None]
        self._terms = examiner.scheduler.fitter.request(claim).terms

    def because(self) -> Iterator[str]:
        claim, ledger = self._claim, self._ledger
        if claim.retry is not None:
            where = some(claim.retry.failed_nodes) or "its gang's nodes"
            yield f"Attempts that have failed: {claim.retry.failures}, on {where}."
        if self._spec.gang is not None:
            yield (
                f"Gang {self._spec.gang.name} is placed whole or not at all; "
                "the nodes are tested here for this member alone."
            )
        if claim.plan is not None:
            yield _plan_in_words(claim.plan)
        for part in self._terms.short if "guarantee" in self._tests else ():
            guarantees = _unused_guarantees(ledger, self._spec.role, part.name)
            yield f"The {part.name} that no firm claim uses is promised to {some(guarantees)}."

    def remedies(self, reason: str) -> Iterator[str]:
        spec, claim = self._spec, self._claim
        if spec.adopt is not None:
            yield f"A `node_up` for {spec.adopt.node}."
        elif spec.blocked is not None:
            yield "Remove what blocks it; then release it and claim again."
        elif reason == "gang" and spec.gang is not None:
            present = sum(not member.revoked for member in self._ledger.gang_of(claim))
            yield f"Members of gang {spec.gang.name} still to be sent: {spec.gang.size - present}."
        elif reason == "job":
            yield "The success of the jobs before it, or the end of another task of its array."
        elif reason == "revoking":
            yield from self._releases_awaited()
        elif claim.retry_at is not None:
            yield f"Nothing is needed: it is tried again at {human_time(claim.retry_at)}."
        elif lasting := remedies_for_obstacles(self._ledger, spec, self._examiner):
            yield from lasting
            yield from (f"And then: {remedy}" for remedy in self._by_quota("limit"))
        elif reason != "constraints" and self._is_too_large():
            yield "Ask for no more than the nodes could hold, or add nodes."
        else:
            yield from self._by_quota(reason)
            if reason == "capacity":
                yield from self._by_room()
            if reason == "constraints" and spec.gang is not None:
                yield "A node that matches each member: `explain` the one that is named above."

    def _is_too_large(self) -> bool:
        scheduler, members = self._examiner.scheduler, unit_of(self._ledger, self._claim)
        demands = Counter(scheduler.fitter.demand(member.spec) for member in members)
        return scheduler.reasons.sizes.why_never(self._spec, demands) is not None

    def _releases_awaited(self) -> Iterator[str]:
        nodes = {member.hold.node for member in self._members if member.hold}
        leaving = [c for c in self._ledger.leaving.values() if c.placed.node in nodes]
        deadline = max((c.revoked.deadline for c in leaving if c.revoked), default=0)
        late = "was" if deadline < self._ledger.time else "is"
        if leaving:
            yield (
                f"The release of {some(sorted(c.name for c in leaving))}, revoked on "
                f"{some(sorted(nodes))}; the deadline {late} {human_time(deadline)}."
            )

    def _by_quota(self, reason: str) -> Iterator[str]:
        role = self._ledger.roles[self._spec.role]
        for level in role.path if reason == "limit" else ():
            for name, most in level.limit.items():
                asked = sum(m.spec.resources.amounts.get(name, 0) for m in self._members)
                if asked and (needed := level.used.get(name, 0) + asked) > most:
                    other = f", or release {amount_of(name, needed - most)} of its claims"
                    yield (
                        f"Raise the limit of role {level.name} to {amount_of(name, needed)}"
                        f"{other * (asked <= most)}."
                    )
        if reason == "guarantee":
            if self._spec.gang is None and (node := self._examiner.node_if_lent()):
                yield f"Ask with `tier: lent`: it would be bound on {node.name}, but revocable."
            if "reservation" in self._tests:
                yield f"Reserve it for role {role.name} in the node's `reservations`."
            if "guarantee" in self._tests and not self._terms.short:
                yield f"Give role {role.name} a guarantee that covers it."
            for part in self._terms.short:
                lacking = amount_of(part.name, part.wanted - part.most)
                yield f"Lower other roles' guarantees by {lacking}, or add that much to the pool."

    def _by_room(self) -> Iterator[str]:
        spec, examiner = self._spec, self._examiner
        if spec.gang is not None:
            same = f", all with one value of {spec.gang.same}" if spec.gang.same else ""
            yield f"Room for its {len(self._members)} waiting members at once{same}."
            if "fits" in self._tests:
                return
        if "links" in self._tests:
            yield "Ask with `links: prefer`, to take a less well linked set."
        clearing = examiner.least_clearing()
        if "supply" in self._tests or (spec.tier == "scavenged" and not clearing):
            instead = "; or ask with `tier: lent`" if examiner.node_if_lent() else ""
            yield f"More scavenged supply (see `describe node`){instead}."
        if clearing:
            names = some(sorted(claim.name for claim in clearing.claims))
            yield f"The release of {names} would make room on {clearing.node.name}."
            yield from self._by_revoking()
            yield from self._by_starving()
        elif self._tests & {"free", "ports", "devices", "structured"} and spec.tier != "scavenged":
            yield "Another node: on these, no release alone would make room for it."
        if "plugin" in self._tests:
            yield "What the plug-in asks of a node; or take it out of the pool's `plugins`."
        if "window" in self._tests:
            yield "A `max_run_ms` that, with the grace period, ends before the window begins."
        if "set_aside" in self._tests:
            plans = (claim.plan for claim in self._ledger.planned.values())
            is_open = any(plan and plan.start is not None for plan in plans)
            limit = ", or a `max_run_ms` that ends before its start" * is_open
            yield f"The bind or release of the claim that the room is planned for{limit}."

    def _by_revoking(self) -> Iterator[str]:
        spec = self._spec
        if not spec.may_revoke:
            return
        if self._terms.inside or not (clearing := self._examiner.least_clearing(True)):
            return
        names = some(sorted(claim.name for claim in clearing.claims))
        where = f"{names} on {clearing.node.name}"
        if all(claim.spec.role == spec.role for claim in clearing.claims):
            highest = max(claim.spec.priority for claim in clearing.claims)
            yield f"With a priority above {highest}, it could revoke {where}."
        elif spec.tier in (None, "firm"):
            yield f"Inside a guarantee of role {spec.role}, it could revoke {where}."

    def _by_starving(self) -> Iterator[str]:
        due = self._claim.since + self._ledger.settings.starvation_ms
        if self._claim.plan is None and due > self._ledger.time:
            yield f"Waiting: from {human_time(due)} room may be planned for it."


def _plan_in_words(plan: Plan) -> str:
    where = f"on {some(plan.seats)}" if plan.seats else f"under the limit of {some(plan.freed)}"
    if not plan.seats and not plan.freed:
        return "It has waited longest, but no room that could be kept for it would let it start."
    if plan.start is None:
        return f"Room is planned for it {where}. Its start is not known, so no claim may use that."
    start = human_time(plan.start)
    return f"Room is planned for it {where}. Only claims expected to end by {start} may use that."


def _unused_guarantees(ledger: Ledger, role: str, resource: str) -> list[str]:
    """The other roles that have not used all of their guarantee of a resource."""
    own = ledger.roles[role].path
    return [
        f"{name} ({amount_of(resource, left)})"
        for name, other in sorted(ledger.tree.guaranteed.items())
        if other not in own
        and (left := other.guarantee.get(resource, 0) - other.firm.get(resource, 0)) > 0
    ]
