"""What must hold of any ledger and any command, whichever policy decided it."""

from collections import Counter

from tallyard.errors import TallyardError
from tallyard.ledger import accounts
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.senders import sender_problem
from tallyard.model.commands import (
    AnyCommand,
    Bind,
    Command,
    Grant,
    Offer,
    Revoke,
    Throttle,
)
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.resources import Amounts, Resources, add_amounts, fits_in
from tallyard.model.values import excerpt

REVOKED_FOR_OTHERS = ("guarantee", "fairness", "priority", "qos")


class Breach(TallyardError):
    """The ledger or a recorded round breaks a rule."""


def replay_checked(ledger: Ledger, record: Record) -> None:
    """Replays a round and checks each command against the ledger as it then stood."""
    _require(record.pool == ledger.pool, f"it belongs to pool {excerpt(record.pool)}")
    _require(record.seq == ledger.round_seq + 1, f"round {ledger.round_seq + 1} was expected")
    _require(record.time >= ledger.time, "its time goes back")
    try:
        for step in ledger.replay_steps(record):
            if isinstance(step, Command):
                check_command(ledger, step)
            elif step.sender is not None and (problem := sender_problem(ledger, step)):
                raise Breach(f"it takes an event that is not allowed: {problem}")
    except LookupError as error:
        raise Breach(f"it names something that the ledger does not have: {error}") from None


def check_ledger(ledger: Ledger) -> None:
    """Counts every sum again from the claims, and compares."""
    totals: Amounts = {}
    for node in ledger.nodes.values():
        _check_node(ledger, node)
        add_amounts(totals, node.spec.resources.items)
    _require(_same(totals, ledger.totals), "the pool's totals are not the sum of its nodes")
    revocable = sum(claim.revocable for claim in ledger.claims.values())
    _require(revocable == ledger.revocable, "the revocable claims are miscounted")
    _check_roles(ledger)
    by_sender = Counter(filter(None, (claim.spec.sender for claim in ledger.waiting.values())))
    _require(by_sender == ledger.waiting_of, "senders' waiting claims are miscounted")
    tasks = [task for job in ledger.jobs.values() for task in job.tasks.values()]
    members = {name: task for task in tasks for name in (*task.live, *task.ended)}
    _require(members == ledger.task_of, "a job has lost a member")
    for name, claim in ledger.claims.items():
        waits = claim.grant is None
        _require(waits == (name in ledger.waiting), f"claim {excerpt(name)} is lost")
        if not waits:
            node = ledger.nodes[claim.placed.node]
            _require(node.claims.get(name) is claim, f"claim {excerpt(name)} is not on its node")


def _check_node(ledger: Ledger, node: Node) -> None:
    where = f"node {excerpt(node.name)}"
    live, counted = node.room, node.count_room()
    _require(
        _same(live.free, counted.free)
        and _same(live.scavengeable, counted.scavengeable)
        and live.ports == counted.ports
        and all(bank.load == counted.banks[name].load for name, bank in live.banks.items()),
        f"{where}: its free resources are miscounted",
    )
    scheduled = node.empty_room()
    for name, claim in node.claims.items():
        _require(ledger.claims.get(name) is claim, f"{where} holds a claim that has ended")
        if not claim.placed.adopted:
            scheduled.take(claim.placed)
    for name, bank in scheduled.banks.items():
        _require(max(bank.load, default=0) <= UNIT, f"{where}: a {name} is given out twice")


def _check_roles(ledger: Ledger) -> None:
    sums: dict[tuple[str, str], Amounts] = {}
    for claim in ledger.claims.values():
        if (footprint := claim.grant or claim.hold) is None:
            continue
        counts = {"used": True, "firm": footprint.tier == "firm", "leaving": claim.leaving}
        for level in ledger.roles[claim.spec.role].path:
            for kind in filter(counts.__getitem__, counts):
                total = sums.setdefault((level.name, kind), {})
                add_amounts(total, accounts.charged(ledger, footprint).items)
    for name, role in ledger.roles.items():
        for kind in ("used", "firm", "leaving"):
            same = _same(sums.get((name, kind), {}), getattr(role, kind))
            _require(same, f"role {excerpt(name)}: what is {kind} is miscounted")


def check_command(ledger: Ledger, command: AnyCommand) -> None:
    try:
        _require(command.seq == ledger.command_seq + 1, f"{ledger.command_seq + 1} was expected")
        _require((command.pool, command.time) == (ledger.pool, ledger.time), "wrong pool or time")
        if isinstance(command, Grant):
            _check_grant(ledger, command)
        elif isinstance(command, Offer):
            _check_offer(ledger, command)
        elif isinstance(command, Revoke | Throttle):
            _check_correction(ledger.claims.get(command.claim), command)
    except Breach as breach:
        raise Breach(f"command {command.seq} ({command.__struct_config__.tag}): {breach}") from None


def _check_grant(ledger: Ledger, grant: Grant) -> None:
    claim, node = ledger.claims.get(grant.claim), ledger.nodes.get(grant.node)
    if claim is None or node is None:
        raise Breach("no such claim or node")
    spec = claim.spec
    extra = grant.resources.ports & ~spec.resources.ports
    asked = spec.resources + Resources.of({}, extra) if extra else spec.resources
    given = (grant.resources, extra.bit_count(), grant.role, grant.tier, grant.job)
    wanted = (asked, spec.port_count, spec.role, spec.tier or grant.tier, spec.job)
    _require(given == wanted, "it is not what was asked for")
    _require(not claim.held, "its job holds it back")
    if (first := claim.grant) is not None:
        _require(claim.in_prebind and type(grant) is Bind, "the claim is placed twice")
        _require(claim.acked, "its prebind has no good ack")
        same = all(getattr(grant, f) == getattr(first, f) for f in ("node", "devices", "attempt"))
        _require(same, "it differs from its prebind")
        return
    _require(grant.attempt == claim.attempt + 1, "wrong attempt")
    _require(grant.adopted == (spec.adopt is not None), "wrongly marked as adopted")
    if not grant.adopted:
        _check_fit(ledger, node, claim, grant)


def _check_fit(ledger: Ledger, node: Node, claim: ClaimState, grant: Grant) -> None:
    """What is held for the claim and its gang counts as free."""
    holds = {m.name: m.hold for m in ledger.gang_of(claim) if m.hold} if claim.hold else {}
    room = node.count_room(holds) if holds else node.room
    wanted, constraints = physical(grant), claim.spec.constraints()
    allowed = constraints.selects(node.name, node.spec.labels) and not node.drained
    _require(allowed and constraints.tolerates(node.spec.taints), "the node does not admit it")
    _require(fits_in(wanted.items, room.free), "it is beyond the node's free resources")
    _require(not wanted.ports & ~room.ports, "a port is taken")
    if (gang := claim.spec.gang) and gang.apart:
        _require(all(c.spec.gang != gang for c in node.claims.values()), "a member is there")
    _require(fits_in(grant.scavenged.items, room.scavengeable), "it is beyond scavenged supply")
    for name, bank in room.banks.items():
        amount, given = wanted.amounts.get(name, 0), (grant.devices or {}).get(name, ())
        _require(len(set(given)) == len(given) == -(-amount // UNIT), "wrong number of devices")
        for device in given:
            usable = device >= 0 and bank.healthy >> device & 1
            free = usable and bank.load[device] + min(amount, UNIT) <= UNIT
            _require(bool(free), f"device {device} of {name} is taken, unhealthy or absent")
    if opponent := opponent_of(ledger, claim, node):
        raise Breach(f"it must be apart from {excerpt(opponent.name)}")
    if driver := node.beyond_volume_limit(claim.spec, node.claims.values()):
        raise Breach(f"it is beyond the node's limit of volumes of {excerpt(driver)}")
    if grant.allocations and (
        conflict := ledger.inventory.without(holds.values()).conflicts(grant)
    ):
        raise Breach(conflict)
    for level in ledger.roles[grant.role].path:
        for name, most in level.limit.items():
            amount = wanted.amounts.get(name, 0)
            held = sum(physical(hold).amounts.get(name, 0) for hold in holds.values())
            within = not amount or level.used.get(name, 0) - held + amount <= most
            _require(within, f"it is over the limit of role {excerpt(level.name)}")


def opponent_of(ledger: Ledger, claim: ClaimState, node: Node) -> ClaimState | None:
    """Another placed claim that an `apart` rule, of either, keeps out of this one's domain."""
    for label, placed in ledger.groups.opponents(claim.spec):
        if label is None or label in node.spec.labels:
            for other in placed:
                there = ledger.nodes[other.placed.node]
                is_near = label and there.spec.labels.get(label) == node.spec.labels[label]
                if other is not claim and (there is node or is_near):
                    return other
    return None


def _check_offer(ledger: Ledger, offer: Offer) -> None:
    node = ledger.nodes[offer.node]
    _require(offer.framework in ledger.subscribers.get(offer.role, ()), "it is not subscribed")
    _require(not node.drained, "the node is drained")
    scavenged = offer.tier == "scavenged"
    left = dict(node.room.scavengeable if scavenged else node.room.free)
    for other in node.offers.values():
        if (other.tier == "scavenged") == scavenged:
            add_amounts(left, other.resources.items, -1)
    _require(fits_in(offer.resources.items, left), "it offers more than is free")


def _check_correction(claim: ClaimState | None, command: Revoke | Throttle) -> None:
    grant = claim.grant if claim else None
    if isinstance(command, Throttle):
        easy = claim and grant and (claim.spec.throttleable or grant.tier == "scavenged")
        _require(bool(easy), "the claim may not be throttled")
    elif command.reason in REVOKED_FOR_OTHERS:
        _require(grant is not None and grant.tier != "firm", "the claim is firm, or is not bound")


def _same(first: Amounts, second: Amounts) -> bool:
    return all(first.get(name, 0) == second.get(name, 0) for name in (*first, *second))


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise Breach(message)
