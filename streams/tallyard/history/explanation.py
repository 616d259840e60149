"""Why a claim waits, or why it was placed, revoked or rejected."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from tallyard.errors import TallyardError
from tallyard.formats.human import brief, human_duration, human_end, human_time
from tallyard.history import views
from tallyard.history.describe import as_of, phase_of
from tallyard.history.wording import amount_of, some
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.names import claims_named
from tallyard.model.commands import AnyCommand, Grant, JobEnd, Reject, Revoke
from tallyard.model.quantities import UNIT
from tallyard.model.values import excerpt

Rewind = Callable[[AnyCommand], Ledger | None]
"""The ledger as it stood just before a command, if the journal still reaches so far."""

_FAILED = ("failed", "not_started")
_BASES = {
    "guarantee": "It is inside the guarantee of role {role}.",
    "reservation": "It uses the node's reservation for role {reserved_for}.",
    "share": "Its turn came in the fair order; no guarantee or reservation covers it.",
}
_TIERS = {
    "firm": "It is firm: only a drain, a failed device or a lost node takes it away.",
    "lent": "It is lent: a claim with a guarantee, a lower share or more priority may revoke it.",
    "scavenged": "It is scavenged: it is throttled or revoked when the node comes under pressure.",
}
_POLICIES = {
    "fragmentation": "the one where it strands least for later claims",
    "binpack": "the one that would be fullest",
    "spread": "the one that would be emptiest",
}
_REVOKED = {
    "guarantee": (
        "It held lent resources that {gainer}, firm and inside a guarantee or reservation, needed.",
        "Ask with `tier: firm`, which is never revoked for another claim.",
    ),
    "fairness": (
        "It held lent resources, and its role had a higher weighted share than that of {gainer}.",
        "A higher weight or a guarantee for its role; or ask with `tier: firm`.",
    ),
    "priority": (
        "It held lent resources, and {gainer} has its role and a higher priority.",
        "A higher priority; or ask with `tier: firm`.",
    ),
    "qos": (
        "It was scavenged, and the node had too little to spare: the owners needed it back.",
        "Ask with `tier: lent` or `firm`, which do not depend on what others leave idle.",
    ),
    "time_limit": (
        "It had run for the whole of its time limit.",
        "A longer `max_run_ms`, or an `extend` before the limit is reached.",
    ),
    "drain": (
        "Its node was drained with `evict`, or a window began.",
        "Claim again, for another node.",
    ),
    "node_lost": ("Its node went down, or fell silent.", "Claim again, for another node."),
    "device_failed": ("A device that it held failed.", "Claim again, for healthy devices."),
    "job_failed": ("Another member of its job failed.", "`tallyard logs` shows its output."),
}


def explain(
    ledger: Ledger,
    name: str,
    steps: Sequence[views.Step] = (),
    rewind: Rewind | None = None,
    now: int = 0,
) -> views.Explanation:
    """`steps` tell of an ended claim and of victims; `rewind` adds what the engine saw."""
    members = claims_named(ledger, name)
    claim = next((each for each in members if each.grant is None), members[0] if members else None)
    if claim is not None and claim.grant is None:
        from tallyard.history.why_waiting import why_waiting  # Loads the kernels.

        return why_waiting(ledger, claim, max(now, ledger.time))
    decision = (claim.revoked or claim.grant) if claim else _last_decision(steps)
    if claim is None and not steps:
        raise TallyardError(f"the journal does not name a claim {excerpt(name)}")
    end = None if claim else _job_end(steps, name)
    if end and end.member and end.state in _FAILED and name not in _members(steps):
        # The others were revoked only because of this member.
        own = [step for step in steps if getattr(step.message, "claim", None) == end.member]
        decision = _last_decision(own) or decision
    story = _Story(ledger, (decision and decision.claim) or name, claim, steps)
    if isinstance(decision, Grant):
        story.placed(decision, rewind(decision) if rewind else None)  # type: ignore[arg-type]
    elif isinstance(decision, Revoke):
        story.revoked(decision, rewind(decision) if rewind else None)
    elif isinstance(decision, Reject):
        story.reason, story.summary = "reject", f"It was rejected: {decision.reason}"
    if end is not None:
        story.job_ended(end, name)
    return views.Explanation(
        **as_of(ledger, now),
        claim=name,
        state=phase_of(claim) if claim else "rejected" if story.reason == "reject" else "ended",
        reason=story.reason,
        summary=story.summary,
        nodes=sum(test.nodes for test in story.tests),
        tests=story.tests,
        because=story.because,
        remedies=story.remedies,
    )


def _job_end(steps: Sequence[views.Step], name: str) -> JobEnd | None:
    """Of the name's last life. A task's own end comes before that of its array."""
    end = None
    for step in steps:
        if step.what == "claim":
            end = None
        elif isinstance(step.message, JobEnd) and (end is None or step.message.job == name):
            end = step.message
    return end


def _members(steps: Sequence[views.Step]) -> set[str]:
    return {step.message.claim for step in steps if isinstance(step.message, Grant)}


def _last_decision(steps: Sequence[views.Step]) -> Grant | Revoke | Reject | None:
    """What settled the fate of the name's last life. A revoke that was sent again counts once."""
    last: Grant | Revoke | Reject | None = None
    live = False
    for step in steps:
        message = step.message
        if step.what in ("claim", "accept") and not live:
            last, live = None, True
        elif step.what == "release":
            live = False
        elif step.what in ("unreserve", "requeue"):
            last = None
        elif isinstance(message, Revoke) and step.what == "revoke":
            last = last if isinstance(last, Revoke) else message
            live = live and message.reason != "node_lost"
        elif isinstance(message, Grant) or (isinstance(message, Reject) and not live):
            last = message
    return last


def _revoked_for(grant: Grant, steps: Sequence[views.Step]) -> list[Revoke]:
    """The revokes in the claim's favour during the wait that this grant ended."""
    found: dict[str, Revoke] = {}
    for step in steps:
        message = step.message
        if message == grant:
            break
        is_own = getattr(message, "claim", None) == grant.claim
        if isinstance(message, Revoke) and message.gainer == grant.claim:
            found.setdefault(message.claim, message)
        elif is_own and step.what in ("bind", "unreserve", "release"):
            found.clear()
    return list(found.values())


class _Story:
    def __init__(
        self, ledger: Ledger, name: str, claim: ClaimState | None, steps: Sequence[views.Step]
    ) -> None:
        self._ledger, self._name, self._claim, self._steps = ledger, name, claim, steps
        releases = (step for step in steps if step.what == "release")
        released = [step.time for step in releases if getattr(step.message, "claim", None) == name]
        self._ending = ""
        if claim is None and released:
            self._ending = f" It was released at {human_time(released[-1])}."
        self.reason, self.summary = "withdrawn", f"It was not bound.{self._ending}"
        self.tests: list[views.NodeTest] = []
        self.because: list[str] = []
        self.remedies: list[str] = []

    def job_ended(self, end: JobEnd, asked: str) -> None:
        """How the job ended comes first, and then what became of the one claim."""
        if asked != self._name:
            self.summary = f"Claim {self._name}{self.summary.removeprefix('It')}"
        self.summary = f"At {human_time(end.time)} the job {human_end(end)}. {self.summary}"
        if end.member and end.state in _FAILED:
            self.because.insert(0, f"The job ended because of claim {end.member}.")
            self.remedies.insert(0, f"`tallyard history {end.member}` shows how it ended.")

    def placed(self, grant: Grant, then: Ledger | None) -> None:
        before = then.claims.get(self._name) if then else None
        known = self._claim or before
        waited = grant.time - known.since if known else 0
        wait = f", after waiting {human_duration(waited)}" if waited else ""
        verb = "adopted" if grant.adopted else "bound"
        if self._claim and self._claim.in_prebind:
            verb = "reserved"
            self.remedies.append("A good `ack` of its prebind, and of its gang's, binds it.")
        self.reason = "adopted" if grant.adopted else grant.basis
        self.summary = f"It was {verb} on {grant.node} at {human_time(grant.time)}{wait}."
        self.summary += self._ending
        if grant.adopted:
            self.because.append("It already ran there, so nothing was checked or chosen.")
        elif grant.framework is not None:
            self.because.append(
                f"Framework {grant.framework} chose the node, by accepting an offer."
            )
        else:
            revokes = _revoked_for(grant, self._steps)
            if not (revokes and grant.basis == "share"):
                self.because.append(
                    _BASES[grant.basis].format(role=grant.role, reserved_for=grant.reserved_for)
                )
            if revokes:
                victims = some(f"{each.claim} on {each.node} ({each.reason})" for each in revokes)
                self.because.append(f"To make room for it, the pool revoked {victims}.")
            if then is not None and before is not None and before.grant is None:
                is_freed = any(each.node == grant.node for each in revokes)
                self.because += self._choice(grant, then, before, is_freed)
        if self._claim is not None:
            self.because.append(_TIERS[grant.tier])

    def _choice(
        self, grant: Grant, then: Ledger, claim: ClaimState, is_freed: bool
    ) -> Iterator[str]:
        from tallyard.allocation.explain import Examiner, Failure
        from tallyard.history.why_waiting import node_tests
        from tallyard.placement.devices import is_best_set

        failures = Examiner(then, claim).failures()
        self.tests = node_tests(failures)
        fitting, placement = len(failures.get(Failure("fits"), ())), then.settings.placement
        if is_freed or (claim.hold is not None and claim.hold.node == grant.node):
            yield f"It took the room that revoked claims freed on {grant.node}."
        elif claim.spec.gang is not None:
            yield f"Its node was chosen together with those of all of gang {claim.spec.gang.name}."
        elif fitting == 1:
            yield "It was the only node that could take it."
        elif fitting:
            shuns = "; nodes where it had failed come last" * bool(claim.retry)
            several = any(len(devices) > 1 for devices in (grant.devices or {}).values())
            linked = "nodes with a well-linked set come first, then " * several
            yield (
                f"{fitting:,} nodes could take it: {linked}`{placement}` takes "
                f"{_POLICIES[placement]}{shuns}."
            )
        for name, devices in (grant.devices or {}).items():
            bank = then.nodes[grant.node].room.banks[name]
            if len(devices) > 1 and bank.wiring is not None:
                best = is_best_set(bank, devices, then.settings.device_score)
                how = (
                    "as well linked as any on an empty node" if best else "the best that were free"
                )
                yield f"Its {name} {sorted(devices)} are {how}."
                if not best:
                    self.remedies.append("With `links: best` it would wait for a better set.")

    def revoked(self, revoke: Revoke, then: Ledger | None) -> None:
        self.reason = revoke.reason
        self.summary = f"It was revoked on {revoke.node} at {human_time(revoke.time)}"
        self.summary += f" ({revoke.reason}).{self._ending}"
        if revoke.reason in _REVOKED:
            cause, remedy = _REVOKED[revoke.reason]
            self.because.append(cause.format(gainer=revoke.gainer))
            self.remedies.append(remedy)
        victim = then.claims.get(self._name) if then else None
        if then and victim and (gainer := then.claims.get(revoke.gainer or "")):
            self.because += _rivalry(then, revoke.reason, victim, gainer)
        if (known := victim or self._claim) and (gang := known.spec.gang):
            alone = f", unless {gang.size} others stay" * (gang.max is not None)
            self.because.append(f"Gang {gang.name} is revoked whole, for any member{alone}.")
        if self._claim is not None:
            self.remedies.insert(
                0,
                f"Stop it and send `release` (deadline {human_time(revoke.deadline)}); "
                "its resources stay taken until then.",
            )


def _rivalry(then: Ledger, reason: str, victim: ClaimState, gainer: ClaimState) -> Iterator[str]:
    role = then.roles[gainer.spec.role]
    if reason == "priority":
        yield f"Its priority was {victim.spec.priority}, against {gainer.spec.priority}."
    elif reason == "fairness":
        shares = (f"{name} {_share(then, name):.0%}" for name in (victim.spec.role, role.name))
        yield f"Dominant shares over weights were then: {', '.join(shares)}."
    else:
        for level in role.path:
            if named := [name for name in gainer.spec.resources.amounts if name in level.guarantee]:
                uses = (
                    f"{amount_of(name, level.firm.get(name, 0)).partition(' ')[0]} of "
                    + amount_of(name, level.guarantee[name])
                    for name in named
                )
                yield f"Role {level.name} then used {some(uses)} that it is guaranteed."
    if victim.grant is not None:
        ran = human_duration(then.time - victim.grant.time)
        held = f"had held {brief(victim.grant.resources)} for {ran}"
        yield f"It had priority {victim.spec.priority}, and {held}."
    rest = "then those that lose the least work, " * (then.engine > 1) + "then the newest"
    yield f"Of the claims that would make room, low priority goes first, {rest}."


def _share(ledger: Ledger, name: str) -> float:
    role = ledger.roles[name]
    parts = (
        Fraction(amount - role.leaving.get(resource, 0), ledger.totals[resource])
        for resource, amount in role.used.items()
        if ledger.totals.get(resource)
    )
    return float(max(parts, default=0) * UNIT / role.weight)
