"""Shows a QoS controller a node's load, and emits its permitted actions."""

from collections.abc import Callable
from operator import attrgetter

from tallyard.allocation.phases.round import Round
from tallyard.allocation.phases.usage.pressure import PressureController
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.usage.reports import LEAST_CAP, Account, cpu_demand
from tallyard.model.commands import Throttle
from tallyard.model.oversubscription import limit_of
from tallyard.model.quantities import MAX_AMOUNT
from tallyard.model.resources import NOTHING, Resources
from tallyard.oversubscription import ClaimLoad, Controller, Evict, NodeLoad


def correct(
    round: Round,
    controller: Controller,
    node: Node,
    account: Account,
    evict: Callable[[ClaimState, str], None],
) -> None:
    if type(controller) is PressureController and _is_at_ease(round, node, account):
        return
    claims = [claim for claim in node.claims.values() if claim.bound and not claim.revoked]
    if not any(map(_is_soft, claims)):
        return
    claims.sort(key=attrgetter("arrival"))
    capacity = node.spec.resources.amounts
    load = NodeLoad(
        node.name,
        capacity if account.fresh else {"cpu": capacity.get("cpu", 0)},
        account.system,
        tuple([_load_of(claim, account) for claim in claims]),
        account.measured - account.short_at,
        account.shortages > 1,
    )
    for correction in controller.correct(load):
        claim = node.claims.get(correction.claim)
        if claim is None or not claim.bound or claim.revoked:
            continue
        if not isinstance(correction, Evict):
            if _is_soft(claim):
                set_cap(round, claim, correction.cpu)
        elif claim.placed.tier == "scavenged" and account.fresh:
            evict(claim, "qos")


def set_cap(round: Round, claim: ClaimState, cpu: int | None) -> None:
    cap = NOTHING if cpu is None else Resources.of({"cpu": min(max(int(cpu), 1), MAX_AMOUNT)})
    if cap is not claim.cap:
        round.command(Throttle, claim=claim.name, node=claim.placed.node, resources=cap)


def _is_at_ease(round: Round, node: Node, account: Account) -> bool:
    """Most reports are of such a node, and the built-in controller has nothing to say of it."""
    setting, capacity = round.ledger.settings.oversubscription, node.spec.resources.amounts
    for resource, pressure in (("cpu", setting.cpu_pressure), ("memory", setting.memory_pressure)):
        if account.total.get(resource, 0) > limit_of(capacity.get(resource, 0), pressure):
            return False
    return all(claim.cap is NOTHING for claim in node.claims.values())


def _is_soft(claim: ClaimState) -> bool:
    return claim.spec.throttleable or claim.placed.tier == "scavenged"


def _load_of(claim: ClaimState, account: Account) -> ClaimLoad:
    spec, reading, cap = claim.spec, account.reading_of(claim), claim.cap.amounts.get("cpu")
    starved_ms = 0
    if reading is not None and reading.starved_since is not None and cap == LEAST_CAP:
        starved_ms = account.measured - reading.starved_since
    return ClaimLoad(
        claim.name,
        claim.placed.tier == "scavenged",
        spec.throttleable,
        spec.priority,
        spec.gang.name if spec.gang else None,
        reading.used.amounts if reading else NOTHING.amounts,
        cap,
        cpu_demand(claim, reading),
        starved_ms,
    )
