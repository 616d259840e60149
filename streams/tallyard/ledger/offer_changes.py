"""How the offer cycle changes the ledger."""

from msgspec.structs import replace

from tallyard.ledger import claim_changes
from tallyard.ledger.state import Framework, State
from tallyard.model.commands import Offer, Rescind
from tallyard.model.events import (
    DEFAULT_REFUSE_MS,
    Accept,
    Claim,
    Decline,
    Revive,
    Subscribe,
    Suppress,
    Unsubscribe,
)
from tallyard.model.resources import NOTHING, add_amounts


def on_subscribe(state: State, event: Subscribe) -> None:
    framework = state.frameworks.get(event.framework)
    before = framework.spec.roles if framework else ()
    if framework is None:
        framework = state.frameworks[event.framework] = Framework(event, state.command_seq)
    framework.spec = event
    framework.suppressed.clear()
    for role in dict.fromkeys(event.roles):
        if event.framework not in state.subscribers.setdefault(role, {}):
            state.subscribers[role][event.framework] = framework
            state.tree.enter(role)
    kept = set(event.roles)
    _drop_roles(state, framework, {role: None for role in before if role not in kept}, "role")
    state.changes.frameworks = True


def on_unsubscribe(state: State, event: Unsubscribe) -> None:
    if (framework := state.frameworks.pop(event.framework, None)) is not None:
        _drop_roles(state, framework, dict.fromkeys(framework.spec.roles), "unsubscribed")


def on_suppress(state: State, event: Suppress) -> None:
    if (framework := state.frameworks.get(event.framework)) is not None:
        mine = set(framework.spec.roles)
        framework.suppressed |= mine.intersection(event.roles or mine)


def on_revive(state: State, event: Revive) -> None:
    if (framework := state.frameworks.get(event.framework)) is not None:
        roles = dict.fromkeys(event.roles or framework.spec.roles)
        framework.suppressed.difference_update(roles)
        _forget_refusals(state, framework, roles)
        state.changes.frameworks = True


def on_decline(state: State, event: Decline | Accept) -> None:
    for offer in _take_offers(state, event):
        _refuse(state, offer, event.refuse_ms)


def on_accept(state: State, event: Accept) -> None:
    """Its claims wait like any others; the engine binds them before it serves anyone else."""
    claims = accepted_claims(state, event)
    offers = _take_offers(state, event)
    for spec in claims:
        claim_changes.on_claim(state, spec)
        state.claims[spec.claim].framework = event.framework
    offered = sum((offer.resources for offer in offers), NOTHING)
    if offered - sum((spec.resources for spec in claims), NOTHING):
        for offer in offers:
            _refuse(state, offer, event.refuse_ms)


def accepted_claims(state: State, event: Accept) -> list[Claim]:
    """They are charged to the offers' role, and have the framework's tolerations."""
    role = state.offers[event.offers[0]].role
    shared = state.frameworks[event.framework].spec.tolerations
    return [
        replace(
            spec,
            pool=state.pool,
            role=role,
            tolerations=tuple(dict.fromkeys((*spec.tolerations, *shared))),
        )
        for spec in event.claims
    ]


def on_offer(state: State, offer: Offer) -> None:
    open_offer(state, offer, state.uptime + state.settings.offer_timeout_ms)
    state.frameworks[offer.framework].turn = offer.seq
    state.tree.serve(state.roles[offer.role])


def open_offer(state: State, offer: Offer, deadline: int) -> None:
    state.offers[offer.offer] = state.nodes[offer.node].offers[offer.offer] = offer
    state.offer_deadlines[offer.offer] = deadline
    state.uptime_timers.set(("offer", offer.offer), deadline)
    charge_offer(state, offer, 1)


def on_rescind(state: State, command: Rescind) -> None:
    if (offer := state.offers.get(command.offer)) is not None:
        _close(state, offer)
        if command.reason == "timeout":
            _refuse(state, offer, DEFAULT_REFUSE_MS)


def void(state: State, offer: Offer, reason: str) -> None:
    _close(state, offer)
    state.changes.void_offers[offer.offer] = offer, reason


def charge_offer(state: State, offer: Offer, sign: int) -> None:
    node, role, items = state.nodes[offer.node], state.roles[offer.role], offer.resources.items
    if offer.tier != "scavenged":
        add_amounts(node.offered, items, sign)
        for level in role.path:
            add_amounts(level.offered, items, sign)
            if offer.tier == "firm":
                add_amounts(level.offered_firm, items, sign)
    state.touch(node)
    state.changes.roles[role] = None


def set_refusal(state: State, framework: Framework, key: tuple[str, str, str], until: int) -> None:
    framework.refusals[key] = until
    state.timers.set(("refusal", framework.spec.framework, *key), until)


def end_refusal(state: State, framework: str, node: str, tier: str, role: str) -> None:
    del state.frameworks[framework].refusals[node, tier, role]
    if node in state.nodes:
        state.changes.touched[state.nodes[node]] = None


def _take_offers(state: State, event: Decline | Accept) -> list[Offer]:
    taken = []
    for name in event.offers:
        offer = state.offers.get(name)
        if offer is not None and offer.framework == event.framework:
            _close(state, offer)
            taken.append(offer)
        elif (voided := state.changes.void_offers.get(name)) and (
            voided[0].framework == event.framework
        ):
            del state.changes.void_offers[name]
    return taken


def _close(state: State, offer: Offer) -> None:
    del state.offers[offer.offer], state.nodes[offer.node].offers[offer.offer]
    del state.offer_deadlines[offer.offer]
    state.uptime_timers.cancel(("offer", offer.offer))
    charge_offer(state, offer, -1)
    state.changes.charged[state.roles[offer.role]] = None


def _refuse(state: State, offer: Offer, duration_ms: int) -> None:
    if duration_ms:
        key = (offer.node, offer.tier, offer.role)
        set_refusal(state, state.frameworks[offer.framework], key, state.time + duration_ms)


def _drop_roles(state: State, framework: Framework, roles: dict[str, None], reason: str) -> None:
    if not roles:
        return
    name = framework.spec.framework
    for offer in list(state.offers.values()):
        if offer.framework == name and offer.role in roles:
            void(state, offer, reason)
    _forget_refusals(state, framework, roles)
    for role in roles:
        del state.subscribers[role][name]
        if not state.subscribers[role]:
            del state.subscribers[role]
        state.tree.leave(role)


def _forget_refusals(state: State, framework: Framework, roles: dict[str, None]) -> None:
    for key in [key for key in framework.refusals if key[2] in roles]:
        del framework.refusals[key]
        state.timers.cancel(("refusal", framework.spec.framework, *key))
