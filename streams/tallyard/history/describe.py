"""Views of a ledger's nodes and claims, and of the pool as a whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from operator import attrgetter
from typing import Any, get_args

from tallyard.history import views
from tallyard.ledger.claim import ClaimState, physical
from tallyard.ledger.inventory import newest
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.ledger.run_times import expected_end, last_end
from tallyard.ledger.usage.reports import Account
from tallyard.ledger.windows import start_of
from tallyard.model.events import Window
from tallyard.model.ports import port_ranges
from tallyard.model.quantities import UNIT, as_number
from tallyard.model.resources import NOTHING, Amounts, Resources, add_amounts
from tallyard.placement.stranded import survey

WAITING_SHOWN = 10


def as_of(ledger: Ledger, now: int = 0) -> dict[str, Any]:
    """A quiet pool has no rounds, so `now` may be long after its last."""
    now = max(now, ledger.time)
    return {"pool": ledger.pool, "round": ledger.round_seq, "time": ledger.time, "now": now}


def phase_of(claim: ClaimState) -> views.ClaimPhase:
    if claim.grant is None:
        return "waiting"
    return "revoked" if claim.revoked else "prebind" if claim.in_prebind else "bound"


def end_of(ledger: Ledger, claim: ClaimState, now: int) -> views.End | None:
    """None if it waits, or is taken never to end."""
    grace_ms = ledger.settings.grace_ms
    if (
        claim.grant is None
        or (time := expected_end(claim, max(now, ledger.time), grace_ms)) is None
    ):
        return None
    if claim.revoked:
        return views.End(time=time, basis="revoked")
    last = last_end(claim, grace_ms)
    return views.End(time=time, basis="history" if last is None or time < last else "limit")


def node_view(ledger: Ledger, name: str, now: int = 0) -> views.NodeView:
    node = ledger.nodes[name]
    report = _last_report(ledger, name)
    return views.NodeView(
        **as_of(ledger, now),
        node=name,
        drained=node.drained,
        set_aside_for=node.planned_for.name if node.planned_for else None,
        labels=node.spec.labels,
        taints=node.spec.taints,
        resources=_resource_use([node], [report] if report else []),
        ports=port_ranges(node.spec.resources.ports),
        free_ports=port_ranges(node.room.ports),
        reservations=node.spec.reservations,
        estimator=ledger.settings.oversubscription.estimator,
        supply_source=_supply_source(ledger, node, report),
        reported=report.received if report else None,
        banks=[bank_view(node, resource) for resource in node.room.banks],
        structured_devices=_structured_devices(ledger, node),
        claims=[claim_row(c) for c in sorted(node.claims.values(), key=attrgetter("arrival"))],
        offers=list(node.offers),
        windows=windows_of(ledger, name),
    )


def claim_view(ledger: Ledger, name: str, now: int = 0) -> views.ClaimView:
    claim = ledger.claims[name]
    report = _last_report(ledger, claim.grant.node) if claim.grant else None
    return views.ClaimView(
        **as_of(ledger, now),
        claim=name,
        state=phase_of(claim),
        arrived=claim.since,
        asked=claim.spec,
        framework=claim.framework,
        grant=claim.grant,
        revoke=claim.revoked,
        throttled_to=claim.cap,
        used=report.report.claims.get(name) if report and report.report else None,
        failures=claim.retry.failures if claim.retry else 0,
        retry_at=claim.retry_at,
        held_on=claim.hold.node if claim.hold else None,
        set_aside=tuple(claim.plan.seats or ()) if claim.plan else (),
        gang_members=[member.name for member in ledger.gang_of(claim)] if claim.spec.gang else [],
        max_run_ms=claim.limit_ms,
        expected_end=end_of(ledger, claim, now),
        planned_start=claim.plan.start if claim.plan else None,
    )


def pool_view(ledger: Ledger, now: int = 0) -> views.PoolView:
    phases = Counter(map(phase_of, ledger.claims.values()))
    found = (_last_report(ledger, name) for name in ledger.nodes)
    oldest = nsmallest(WAITING_SHOWN, ledger.waiting.values(), key=attrgetter("arrival"))
    return views.PoolView(
        **as_of(ledger, now),
        hash=ledger.hash,
        settings=ledger.settings,
        resources=_resource_use(ledger.nodes.values(), filter(None, found)),
        claims={phase: phases[phase] for phase in get_args(views.ClaimPhase)},
        offers=len(ledger.offers),
        frameworks=sorted(ledger.frameworks),
        nodes=[node_row(ledger.nodes[name]) for name in sorted(ledger.nodes)],
        longest_waiting=[claim_row(claim) for claim in oldest],
        windows=windows_of(ledger),
        survey=survey(ledger),
    )


def windows_of(ledger: Ledger, node: str | None = None) -> list[Window]:
    """Those that hold or are to come, the soonest first."""
    names = ledger.windows if node is None else ledger.node_windows.get(node, {})
    return sorted((ledger.windows[name] for name in names), key=lambda w: (start_of(w), w.window))


def claim_row(claim: ClaimState) -> views.ClaimRow:
    grant = claim.grant
    return views.ClaimRow(
        claim=claim.name,
        state=phase_of(claim),
        role=claim.spec.role,
        tier=grant.tier if grant else claim.spec.tier,
        priority=claim.spec.priority,
        since=grant.time if grant else claim.since,
        resources=claim.spec.resources,
        scavenged=grant.scavenged if grant else NOTHING,
        devices=(grant.devices if grant else None) or {},
        throttled_to=claim.cap,
        user=claim.spec.user,
        node=grant.node if grant else None,
    )


def node_row(node: Node) -> views.NodeRow:
    return views.NodeRow(
        node=node.name,
        drained=node.drained,
        claims=len(node.claims),
        free=Resources.of(free_on(node)),
        devices={
            name: "".join(map(_mark, bank_view(node, name).devices)) for name in node.room.banks
        },
    )


def _mark(device: views.DeviceView) -> str:
    states = {holder.state for holder in device.holders}
    if not device.healthy:
        return "x"
    if not states:
        return "h" if device.held_for else "."
    if states in ({"revoked"}, {"prebind"}):
        return states.pop()[0]
    if device.load < 1:
        return "%"
    return "#" if any(holder.tier == "firm" for holder in device.holders) else "L"


def bank_view(node: Node, resource: str) -> views.BankView:
    bank = node.room.banks[resource]
    layout = bank.wiring.layout if bank.wiring else None
    names, numa = bank.wiring.names if bank.wiring else (), layout.numa if layout else ()
    holders: dict[int, list[views.Holder]] = defaultdict(list)
    loads: Counter[int] = Counter()
    for claim in sorted(node.claims.values(), key=attrgetter("arrival")):
        grant = claim.placed
        share = min(grant.resources.amounts.get(resource, 0), UNIT)
        for number in (grant.devices or {}).get(resource, ()):
            loads[number] += share
            holders[number].append(
                views.Holder(
                    claim=claim.name,
                    role=grant.role,
                    tier=grant.tier,
                    state=phase_of(claim),
                    share=as_number(share),
                )
            )
    held = {name: (hold.devices or {}).get(resource, ()) for name, hold in node.holds.items()}
    devices = [
        views.DeviceView(
            number=number,
            name=names[number] if names else None,
            numa=numa[number] if numa else None,
            healthy=bool(bank.healthy >> number & 1),
            load=as_number(loads[number]),
            holders=holders[number],
            held_for=sorted(name for name, numbers in held.items() if number in numbers),
        )
        for number in range(bank.count)
    ]
    wired = layout if layout and (layout.links or layout.cells) else None
    return views.BankView(
        resource=resource,
        devices=devices,
        links=wired.graph.weights if wired else None,
        link_names=(wired.cells or None) if wired else None,
    )


def free_on(node: Node) -> Amounts:
    """Never below zero, and without failed devices."""
    free = {name: max(0, amount) for name, amount in node.room.free.items()}
    for name, bank in node.room.banks.items():
        left = (max(0, UNIT - load) for n, load in enumerate(bank.load) if bank.healthy >> n & 1)
        free[name] = min(free.get(name, 0), sum(left))
    return free


def _resource_use(nodes: Iterable[Node], reports: Iterable[Account]) -> list[views.ResourceUse]:
    columns = [name for name in views.ResourceUse.__struct_fields__[1:] if name != "used"]
    sums: dict[str, Amounts] = {column: {} for column in columns}
    for node in nodes:
        add_amounts(sums["physical"], node.spec.resources.items)
        add_amounts(sums["offered"], node.offered.items())
        add_amounts(sums["scavenged_supply"], node.supply.items)
        if not node.drained:
            add_amounts(sums["free"], free_on(node).items())
        for claim in node.claims.values():
            grant = claim.placed
            add_amounts(sums["bound"], physical(grant).items)
            add_amounts(sums["scavenged_bound"], grant.scavenged.items)
            if grant.tier != "firm":
                add_amounts(sums["lent"], physical(grant).items)
    used: Counter[str] = Counter()
    for report in reports:
        used.update(report.total)
    return [
        views.ResourceUse(
            resource=name,
            used=as_number(used[name]) if name in used else None,
            **{column: as_number(sums[column].get(name, 0)) for column in columns},
        )
        for name in sorted({name for amounts in sums.values() for name in amounts})
    ]


def _last_report(ledger: Ledger, node: str) -> Account | None:
    account = ledger.usage.accounts.get(node)
    return account if account and account.report else None


def _supply_source(ledger: Ledger, node: Node, report: Account | None) -> str:
    setting = ledger.settings.oversubscription
    if setting.estimator == "none":
        return "none: the pool is not oversubscribed"
    if setting.estimator == "fixed":
        return "fixed by the pool's setting, whatever is used; it is not extra hardware"
    if report is None and not node.supply:
        return f"estimator `{setting.estimator}`, which has had no usage report of this node lately"
    if (
        report
        and ledger.time - report.received >= ledger.settings.usage_stale_ms
        and not node.supply
    ):
        return f"estimator `{setting.estimator}`, which finds this node's last report stale"
    if setting.estimator != "usage":
        return f"predicted by estimator `{setting.estimator}`; it is not extra hardware"
    whose = "claims" if setting.source == "all" else "throttleable claims"
    return f"predicted from what {whose} hold and do not use; it is part of what is bound"


def _structured_devices(ledger: Ledger, node: Node) -> list[views.StructuredDevice]:
    by_pool = defaultdict(list)
    for piece in ledger.inventory.slices_reaching(node.name, node.spec.labels):
        by_pool[piece.driver, piece.device_pool].append(piece)
    return [
        views.StructuredDevice(
            driver=driver,
            device_pool=pool,
            device=device.name,
            device_claims=sorted({*ledger.inventory.holders.get((driver, pool, device.name), ())}),
        )
        for (driver, pool), pieces in sorted(by_pool.items())
        for piece in sorted(newest(pieces), key=attrgetter("name"))
        for device in piece.devices
    ]
