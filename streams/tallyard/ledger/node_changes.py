"""How node events and pool settings change the ledger."""

from heapq import heappop, heappush
from operator import attrgetter

from msgspec.structs import asdict, replace

from tallyard.ledger import claim_changes, job_members, offer_changes, plans, windows
from tallyard.ledger.accounts import count_node, reshaping
from tallyard.ledger.changes import Duty
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.node import Node
from tallyard.ledger.state import State
from tallyard.ledger.usage.reports import Account
from tallyard.model.events import (
    DeviceHealth,
    NodeDown,
    NodeDrain,
    NodeUndrain,
    NodeUp,
    SetPool,
    SetRole,
    Usage,
)
from tallyard.model.notes import NodeSilent, Supply
from tallyard.model.settings import Settings
from tallyard.model.values import MAX_DEVICES


def on_node_up(state: State, event: NodeUp) -> None:
    node = state.nodes.get(event.node)
    if node is None:
        slot = heappop(state.free_slots) if state.free_slots else len(state.slots)
        node = Node(event, slot, state.uptime)
        if supply := state.settings.oversubscription.fixed_supply():
            node.supply = supply
            node.recount()
        enter(state, node)
    elif (node.cordoned and not event.keep_drain) or event != replace(
        node.announced, time=event.time, id=event.id, keep_drain=event.keep_drain
    ):
        with reshaping(state, node):
            for resource, wiring in event.topology.items():
                _follow_names(node, resource, wiring.names)
            node.announced, node.cordoned = event, node.cordoned and event.keep_drain
            windows.apply(state, node)
        state.changes.specs[node.slot] = None
    hear(state, node, state.uptime)


def enter(state: State, node: Node) -> None:
    state.slots.extend([None] * (node.slot + 1 - len(state.slots)))
    state.nodes[node.name] = state.slots[node.slot] = node
    windows.apply(state, node)
    count_node(state, node, 1)
    state.changes.specs[node.slot] = None


def on_node_drain(state: State, event: NodeDrain) -> None:
    if (node := state.nodes.get(event.node)) is not None:
        with reshaping(state, node):
            node.cordoned = node.drained = True
        if event.evict:
            state.changes.duties += [Duty("evict", c, c.placed, "drain") for c in _claims(node)]
            _evict_adoptions(state, node, "drain", None)


def on_node_undrain(state: State, event: NodeUndrain) -> None:
    if (node := state.nodes.get(event.node)) is not None and node.cordoned:
        with reshaping(state, node):
            node.cordoned = False
            windows.apply(state, node)


def on_node_down(state: State, event: NodeDown | NodeSilent) -> None:
    node = state.nodes.get(event.node)
    if node is None:
        return
    for claim in _claims(node):
        state.changes.duties.append(Duty("ended", claim, claim.placed, "node_lost"))
        if claim.bound and claim.task is not None:
            job_members.note_loss(claim, claim.task)
        (claim_changes.end if claim.bound else claim_changes.wait_again)(state, claim)
    for name in list(node.holds):
        claim_changes.drop_hold(state, state.claims[name])
    if node.planned_for is not None:
        plans.set_plan(state, node.planned_for, None)
    for offer in list(node.offers.values()):
        offer_changes.void(state, offer, "node_lost")
    count_node(state, node, -1)
    del state.nodes[node.name]
    state.usage.forget(node.name)
    state.changes.reported.pop(node.name, None)
    state.slots[node.slot] = None
    heappush(state.free_slots, node.slot)
    state.uptime_timers.cancel(("node", node.name))
    state.changes.specs[node.slot] = None


def on_device_health(state: State, event: DeviceHealth) -> None:
    node = state.nodes.get(event.node)
    if node is None:
        return
    hear(state, node, state.uptime)
    before, bit = node.unhealthy.get(event.resource, 0), 1 << event.device
    if not _note_source(node, event, was_healthy=not before & bit):
        return
    after = before & ~bit if event.healthy else before | bit
    if after != before:
        with reshaping(state, node):
            node.unhealthy[event.resource] = after
            if not after:
                del node.unhealthy[event.resource]
    if not event.healthy:
        for claim in _claims(node):
            if event.device in (claim.placed.devices or {}).get(event.resource, ()):
                state.changes.duties.append(Duty("evict", claim, claim.placed, "device_failed"))
        _evict_adoptions(state, node, "device_failed", (event.resource, event.device))


def _note_source(node: Node, event: DeviceHealth, was_healthy: bool) -> bool:
    """Whether the event counts: a monitor may undo only a fault that nobody else has reported."""
    if not (event.detected or node.detected):
        return True
    wiring = node.spec.topology.get(event.resource)
    names = wiring.names[event.device :] if wiring else ()
    device = event.resource, names[0] if names else str(event.device)
    if event.detected and not was_healthy and device not in node.detected:
        return not event.healthy
    others = tuple(each for each in node.detected if each != device)
    node.detected = (*others, device) if event.detected and not event.healthy else others
    return True


def _evict_adoptions(state: State, node: Node, reason: str, device: tuple[str, int] | None) -> None:
    """They run there already, but get their `bind` only after the round's events."""
    for claim in state.changes.queue:
        if claim.grant is None and claim.spec.adopt and claim.spec.adopt.node == node.name:
            state.changes.evicted_adoptions.append((claim, reason, device))


def on_usage(state: State, report: Usage) -> None:
    node, usage, settings = state.nodes.get(report.node), state.usage, state.settings
    if node is None:
        return
    hear(state, node, state.uptime)
    account = usage.accounts.get(node.name)
    if account is None:
        account = usage.accounts[node.name] = Account()
    if taken := account.take(node, report, state.time, state.uptime, settings.usage_stale_ms):
        account.note_shortage(node, settings.oversubscription)
        state.changes.reported[node.name] = None
    if not account.fresh:
        usage.staleness.cancel((node.name,))
        state.changes.doubted[node.name] = None
    elif taken:
        usage.learn(node, account, settings.oversubscription)
        usage.staleness.set((node.name,), account.measured + settings.usage_stale_ms)


def on_supply(state: State, note: Supply) -> None:
    node = state.nodes[note.node]
    scavengeable = node.room.scavengeable
    for name in [*node.supply.amounts, *(note.resources.amounts.keys() - node.supply.amounts)]:
        if name in node.room.banks:
            continue
        change = note.resources.amounts.get(name, 0) - node.supply.amounts.get(name, 0)
        scavengeable[name] = scavengeable.get(name, 0) + change
    node.supply = note.resources
    if node.holds:
        node.recount()
    state.touch(node)


def on_pool(state: State, event: SetPool) -> None:
    before, state.gone = state.settings, event.gone
    given = {
        name: value
        for name, value in asdict(event).items()
        if value is not None and name in Settings.__struct_fields__
    }
    state.settings = after = replace(before, **given)
    state.changes.policy = True
    if after.usage_stale_ms != before.usage_stale_ms:
        state.usage.set_stale_ms(after.usage_stale_ms)
    if after.oversubscription != before.oversubscription:
        state.usage.reconfigure(before.oversubscription, after.oversubscription)
        state.changes.oversubscription = True
        supply = after.oversubscription.fixed_supply()
        for name in state.nodes:
            on_supply(state, Supply(after=state.command_seq, node=name, resources=supply))
    if after.fairness_half_life_ms != before.fairness_half_life_ms:
        state.past_use.configure(after.fairness_half_life_ms, state.time)
        state.changes.past_use = True
    if (after.stuck_ms, after.min_run_ms) != (before.stuck_ms, before.min_run_ms):
        for claim in state.claims.values():
            if claim.grant is not None:
                claim_changes.set_run_timers(state, claim)
    if after.node_timeout_ms != before.node_timeout_ms:
        for node in state.nodes.values():
            state.uptime_timers.cancel(("node", node.name))
            # Nobody was asked to report until now, so the silence before does not count.
            hear(state, node, node.heard if before.node_timeout_ms else state.uptime)


def on_role(state: State, event: SetRole) -> None:
    state.changes.roles[state.tree.declare(event)] = None
    if event.gone:
        state.tree.declared.discard(event.role)
    elif state.engine > 1:  # the first engine's snapshots did not keep these
        state.tree.declared.add(event.role)
    state.changes.policy = True


def hear(state: State, node: Node, uptime: int) -> None:
    node.heard = uptime
    if timeout := state.settings.node_timeout_ms:
        state.uptime_timers.set(("node", node.name), uptime + timeout)


def _claims(node: Node) -> list[ClaimState]:
    return sorted(node.claims.values(), key=attrgetter("arrival"))


def _follow_names(node: Node, resource: str, names: tuple[str, ...]) -> None:
    """After a reboot has renumbered devices, claims and health stay with the same hardware."""
    wiring = node.spec.topology.get(resource)
    old_names = wiring.names if wiring else ()
    if not names or names == old_names:
        return
    numbers = {name: number for number, name in enumerate(names)}
    for claim in node.claims.values():
        grant = claim.placed
        held = (grant.devices or {}).get(resource, ())
        known = (grant.device_names or {}).get(resource)
        if known is None and held and max(held) < len(old_names):
            known = tuple(old_names[number] for number in held)
        if known:
            # A device that is gone gets a number beyond any node's, until it is back.
            moved = tuple(numbers.get(name, MAX_DEVICES + i) for i, name in enumerate(known))
            claim.grant = replace(
                grant,
                devices=(grant.devices or {}) | {resource: moved},
                device_names=(grant.device_names or {}) | {resource: known},
            )
    if old_names:
        mask = node.unhealthy.pop(resource, 0)
        failed = [name for number, name in enumerate(old_names) if mask >> number & 1]
        failed += [name for kind, name in node.unhealthy_absent if kind == resource]
        if mask := sum(1 << numbers[name] for name in failed if name in numbers):
            node.unhealthy[resource] = mask
        node.unhealthy_absent = (
            *(entry for entry in node.unhealthy_absent if entry[0] != resource),
            *((resource, name) for name in failed if name not in numbers),
        )
