"""Shows a controller a node's load, and turns what it may do of its answer into commands."""

from collections.abc import Callable
from operator import attrgetter

from tallyard.allocation.round import Round
from tallyard.allocation.usage.pressure import STEP, PressureController, limit_of
from tallyard.allocation.usage.reports import LEAST_CAP, Account, Reading
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.model.commands import Throttle
from tallyard.model.quantities import MAX_AMOUNT
from tallyard.model.resources import NOTHING, Resources
from tallyard.oversubscription import ClaimLoad, Controller, Evict, NodeLoad, Oversubscription

RELAPSE_CALMS = 20
"""A shortage within so many times `calm_ms` of the one before is a relapse."""


def note_shortage(node: Node, account: Account, setting: Oversubscription) -> None:
    """CPU is short while use is near the limit and would pass it but for the caps."""
    used = demand = account.system.get("cpu", 0)
    for claim, reading in account.staying(node):
        used += reading.used.amounts.get("cpu", 0)
        demand += _demand(claim, reading)
    limit = limit_of(node.spec.resources.amounts.get("cpu", 0), setting.cpu_pressure)
    if demand > limit and used > limit - limit // STEP:
        if all(claim.cap is NOTHING for claim in node.claims.values()):
            is_soon = account.measured - account.short_at < RELAPSE_CALMS * setting.calm_ms
            account.shortages = account.shortages + 1 if is_soon else 1
        account.short_at = account.measured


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
        _demand(claim, reading),
        starved_ms,
    )


def _demand(claim: ClaimState, reading: Reading | None) -> int:
    used = reading.used.amounts.get("cpu", 0) if reading else 0
    if claim.cap is NOTHING:
        return used
    asked, cap = claim.spec.resources.amounts.get("cpu", 0), claim.cap.amounts.get("cpu", 0)
    if reading is None:
        return asked
    if claim.placed.tier != "scavenged" and cap > LEAST_CAP and 10 * used < 9 * cap:
        # An owner may hold the whole node. Room kept for that would keep every cap on for ever.
        return used
    # One that stays well under its cap no longer wants the burst that it was capped for.
    held_back = 4 * used >= 3 * cap or cap == LEAST_CAP
    return max(used, reading.uncapped if held_back else min(reading.uncapped, asked))
