"""Who may send what. The engine rejects an event by these rules, and the audit holds it to them."""

from collections.abc import Iterable

from tallyard.ledger.state import State
from tallyard.model.event import Event
from tallyard.model.events import (
    Accept,
    Ack,
    Cancel,
    Claim,
    Decline,
    Extend,
    OfferEvent,
    Release,
    SetSender,
    Subscribe,
    Tick,
    topic_of,
)
from tallyard.model.peers import Regroup
from tallyard.model.values import excerpt

MOST_FRAMEWORKS = 1000
"""Of one sender, in one pool."""


def on_sender(state: State, event: SetSender) -> None:
    if event.gone:
        state.senders.pop(event.name, None)
    else:
        state.senders[event.name] = event


def sender_problem(state: State, event: Event) -> str | None:
    """For an event that has a sender: the reason to reject it, or None."""
    if (sender := state.senders.get(event.sender or "")) is None:
        name, pool = excerpt(event.sender), excerpt(state.pool)
        return (
            f"sender: {name} is not declared in pool {pool}; an operator runs `tallyard sender add`"
        )
    if type(event) is Claim:
        return _role_problem(sender, event.role) or _claim_problem(state, sender, event)
    if isinstance(event, Release | Ack | Extend):
        if type(event) is Extend and not sender.admin:
            return "sender: only an admin may `extend`"
        claim = state.claims.get(event.claim)
        return _owner_problem(sender, claim.spec, "claim", event) if claim else None
    if type(event) is Regroup:
        if (claim := state.claims.get(event.claim)) and claim.spec.sender != sender.name:
            return _taken(sender, "claim", event.claim)
        return _prefix_problem(sender, "groups", event.groups)
    if type(event) is Cancel:
        job = state.jobs.get(event.job)
        return _owner_problem(sender, job.first, "job", event) if job else None
    if isinstance(event, OfferEvent):
        return _framework_problem(state, sender, event)
    where = "no topic" if type(event) is Tick else f"the {topic_of(event)} topic"
    kind = event.__struct_config__.tag
    return f"sender: `{kind}` belongs on {where}; a sender sends only what belongs on claims"


def may_decline(state: State, event: Event, declined: Accept | Decline) -> bool:
    """Whether the offers of a rejected `accept`, readable or not, count as declined."""
    if event.sender is None:
        return True
    framework = state.frameworks.get(declined.framework)
    is_own = framework is not None and framework.spec.sender == event.sender
    return is_own and event.sender in state.senders and type(event) is not Decline


def _role_problem(sender: SetSender, role: str, field: str = "role") -> str | None:
    if sender.may_use(role):
        return None
    own = ", ".join(map(excerpt, sender.roles[:8])) or "none"
    return f"{field}: sender {excerpt(sender.name)} may not use role {excerpt(role)}; it has {own}"


def _owner_problem(sender: SetSender, spec: Claim, field: str, event: Event) -> str | None:
    is_own = spec.sender == sender.name and type(event) is not Extend
    if is_own or (sender.admin and sender.may_use(spec.role)):
        return None
    whose = "is outside the roles of" if sender.admin else "does not belong to"
    return f"{field}: {excerpt(getattr(event, field))} {whose} sender {excerpt(sender.name)}"


def _taken(sender: SetSender, field: str, name: str) -> str:
    whose = f"sender {excerpt(sender.name)}"
    return f"{field}: {excerpt(name)} does not belong to {whose}; use another name"


def _prefix_problem(sender: SetSender, field: str, names: Iterable[str]) -> str | None:
    """For names that join whoever gives them: they share devices, budgets or rules of placement."""
    prefix = f"{sender.name}/"
    if all(name.startswith(prefix) for name in names):
        return None
    return f"{field}: a sender's names must begin with {excerpt(prefix)}"


def _claim_problem(state: State, sender: SetSender, spec: Claim) -> str | None:
    name = sender.name
    if spec.adopt is not None or any(each.allocation for each in spec.device_claims):
        return "adopt: a sender may not adopt; leave that to a trusted producer"
    if any(request.admin_access for each in spec.device_claims for request in each.requests):
        return (
            "device_claims: a sender may not ask for `admin_access`, which reaches others' devices"
        )
    groups = (*spec.groups, *(rule.group for rule in (*spec.near, *spec.apart, *spec.spread)))
    problem = _prefix_problem(sender, "device_claims", (each.name for each in spec.device_claims))
    if problem := problem or _prefix_problem(sender, "groups", groups):
        return problem
    if spec.job and (job := state.jobs.get(spec.job.name)) and job.first.sender != name:
        return _taken(sender, "job", spec.job.name)
    if (task := state.task_of.get(spec.claim)) is not None:
        return None if task.job.first.sender == name else _taken(sender, "claim", spec.claim)
    if (live := state.claims.get(spec.claim)) is not None:
        return None if live.spec.sender == name else _taken(sender, "claim", spec.claim)
    gang = spec.gang and state.gangs.get(spec.gang.name)
    if spec.gang and gang and next(iter(gang.members.values())).spec.sender != name:
        return _taken(sender, "gang", spec.gang.name)
    if state.waiting_of[name] >= sender.max_waiting:
        return (
            f"sender: {excerpt(name)} has {state.waiting_of[name]:,} claims waiting, and its "
            f"`max_waiting` is {sender.max_waiting:,}; release some, or wait for them to start"
        )
    return None


def _framework_problem(state: State, sender: SetSender, event: OfferEvent) -> str | None:
    framework = state.frameworks.get(event.framework)
    if framework is not None and framework.spec.sender != sender.name:
        return _taken(sender, "framework", event.framework)
    if not isinstance(event, Accept | Decline):
        if type(event) is Subscribe and framework is None and _has_most_frameworks(state, sender):
            return f"framework: a sender may have at most {MOST_FRAMEWORKS:,}; unsubscribe one"
        return next(filter(None, (_role_problem(sender, x, "roles") for x in event.roles)), None)
    for offer in filter(None, map(state.offers.get, event.offers)):
        if state.frameworks[offer.framework].spec.sender != sender.name:
            return f"offers: {excerpt(offer.offer)} was not made to sender {excerpt(sender.name)}"
        if type(event) is Accept and (problem := _role_problem(sender, offer.role, "offers")):
            return problem
    for spec in event.claims if type(event) is Accept else ():
        problem = _role_problem(sender, spec.role) if spec.role != "*" else None
        if problem := problem or _claim_problem(state, sender, spec):
            return f"claims: {problem}"
    return None


def _has_most_frameworks(state: State, sender: SetSender) -> bool:
    return sum(x.spec.sender == sender.name for x in state.frameworks.values()) >= MOST_FRAMEWORKS
