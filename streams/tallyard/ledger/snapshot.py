"""A ledger as bytes. Only facts are saved; every sum is counted again on loading."""

import gc
from decimal import Decimal
from operator import attrgetter

import msgspec

from tallyard.errors import TallyardError
from tallyard.ledger import (
    accounts,
    claim_changes,
    node_changes,
    offer_changes,
    past_use,
    plans,
    run_times,
    windows,
)
from tallyard.ledger.changes import Changes
from tallyard.ledger.claim import ClaimState, Retry
from tallyard.ledger.job import EndedJob
from tallyard.ledger.job_snapshot import SavedJob, restore_job, save_job
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.commands import Bind, Offer, Prebind, Revoke
from tallyard.model.events import Claim, NodeUp, SetRole, SetSender, Subscribe, Window
from tallyard.model.notes import Hold, Plan, SetAside
from tallyard.model.peers import Budget
from tallyard.model.resources import NOTHING, Resources, decode_hook, encode_hook
from tallyard.model.settings import Settings
from tallyard.model.values import Value

SNAPSHOT_VERSION = 2


class _Node(Value, frozen=True, kw_only=True):
    spec: NodeUp
    slot: int
    heard: int
    drained: bool = False
    unhealthy: dict[str, int] = msgspec.field(default_factory=dict)
    unhealthy_absent: tuple[tuple[str, str], ...] = ()
    detected: tuple[tuple[str, str], ...] = ()
    supply: Resources = NOTHING


class _Claim(Value, frozen=True, kw_only=True):
    spec: Claim
    arrival: int
    since: int
    attempt: int = 0
    framework: str | None = None
    grant: Bind | Prebind | None = None
    acked: bool = False
    revoked: Revoke | None = None
    due: int | None = None
    """The timer of the state that it is in."""
    retry: Retry | None = None
    hold: Hold | None = None
    aside: tuple[str, ...] = ()
    """Only in version 1, which had no plans."""
    cap: Resources = NOTHING
    plan: Plan | None = None
    limit_ms: int | None = None
    guess_ms: int | None = None
    stuck: bool = False


class _Framework(Value, frozen=True, kw_only=True):
    spec: Subscribe
    turn: int
    suppressed: list[str]
    refusals: list[tuple[tuple[str, str, str], int]]


class _Version(msgspec.Struct):
    version: int


class _Snapshot(Value, frozen=True, kw_only=True):
    version: int
    pool: str
    time: int
    round_seq: int
    command_seq: int
    hash: str
    unowned_ms: int
    arrivals: int
    turns: int
    settings: Settings
    slots: int
    nodes: list[_Node]
    claims: list[_Claim]
    roles: list[tuple[str, int, int, SetRole | None]]
    frameworks: list[_Framework]
    offers: list[tuple[Offer, int]]
    ids: list[str]
    inventory: bytes
    claim_sizes: bytes
    policy_state: dict[str, bytes]
    senders: tuple[SetSender, ...] = ()
    senders_ids: dict[str, list[str]] = msgspec.field(default_factory=dict)
    gone: bool = False
    jobs: tuple[SavedJob, ...] = ()
    ended_jobs: tuple[tuple[str, EndedJob], ...] = ()
    windows: list[tuple[Window, list[int]]] = msgspec.field(default_factory=list)
    budgets: list[Budget] = msgspec.field(default_factory=list)
    extended: dict[str, int] = msgspec.field(default_factory=dict)
    declared: list[str] = msgspec.field(default_factory=list)
    runs: run_times.Saved = msgspec.field(default_factory=list)
    remembered: past_use.Saved = msgspec.field(default_factory=list)


_COPIED = ("time", "round_seq", "command_seq", "hash", "unowned_ms", "arrivals", "settings", "gone")
_encoder = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number", order="sorted")
_decoder = msgspec.json.Decoder(_Snapshot, dec_hook=decode_hook, float_hook=Decimal)


def dump(ledger: Ledger) -> bytes:
    """The same state always gives the same bytes. Call it between rounds."""
    frameworks = [
        _Framework(
            spec=framework.spec,
            turn=framework.turn,
            suppressed=sorted(framework.suppressed),
            refusals=sorted(framework.refusals.items()),
        )
        for _, framework in sorted(ledger.frameworks.items())
    ]
    snapshot = _Snapshot(
        version=SNAPSHOT_VERSION,
        pool=ledger.pool,
        **{name: getattr(ledger, name) for name in _COPIED},
        turns=ledger.tree.turns,
        slots=len(ledger.slots),
        nodes=[_save_node(node) for node in ledger.slots if node],
        claims=[_save_claim(claim) for claim in ledger.claims.values()],
        roles=[(name, r.turn, r.own_turn, r.spec) for name, r in sorted(ledger.roles.items())],
        frameworks=frameworks,
        offers=[(offer, ledger.offer_deadlines[name]) for name, offer in ledger.offers.items()],
        ids=list(ledger.ids[None].order),
        senders=tuple(sender for _, sender in sorted(ledger.senders.items())),
        senders_ids={name: list(ids.order) for name, ids in ledger.ids.items() if name},
        jobs=tuple(map(save_job, ledger.jobs.values())),
        ended_jobs=tuple(ledger.ended_jobs.items()),
        inventory=ledger.inventory.save(),
        claim_sizes=ledger.claim_sizes.save(),
        policy_state={"usage": ledger.usage.save()},
        windows=[
            (window, [ledger.node_windows[node][name] for node in window.nodes])
            for name, window in sorted(ledger.windows.items())
        ],
        budgets=[budget for _, budget in sorted(ledger.groups.budgets.items())],
        extended={n: gang.extended_ms for n, gang in ledger.gangs.items() if gang.extended_ms},
        declared=sorted(ledger.tree.declared),
        runs=ledger.run_times.save(),
        remembered=ledger.past_use.save(),
    )
    return _encoder.encode(snapshot)


def load(saved: bytes) -> Ledger:
    """Raises TallyardError if the bytes are damaged or come from a later version."""
    # Nothing made here is garbage, and collections would take as long as the loading itself.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _restore(_decode(saved))
    finally:
        if collecting:
            gc.enable()


def _decode(saved: bytes) -> _Snapshot:
    try:
        version = msgspec.json.decode(saved, type=_Version).version
        if version > SNAPSHOT_VERSION:
            raise TallyardError(f"the snapshot has format {version}; upgrade Tallyard to read it")
        return _decoder.decode(saved)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TallyardError(f"the snapshot is damaged: {error}") from None


def _save_node(node: Node) -> _Node:
    fields = {name: getattr(node, name) for name in _Node.__struct_fields__}
    fields.update(spec=node.announced, drained=node.cordoned)
    return _Node(**fields)


def _save_claim(claim: ClaimState) -> _Claim:
    return _Claim(
        spec=claim.spec,
        arrival=claim.arrival,
        since=claim.since,
        attempt=claim.attempt,
        framework=claim.framework,
        grant=claim.grant,  # type: ignore[arg-type]
        acked=claim.acked,
        revoked=claim.revoked,
        due=next(
            (t for t in (claim.ack_by, claim.resend_at, claim.retry_at) if t is not None), None
        ),
        retry=claim.retry,
        hold=claim.hold,
        cap=claim.cap,
        plan=claim.plan,
        limit_ms=claim.limit_ms,
        guess_ms=claim.guess_ms,
        stuck=claim.stuck,
    )


def _restore(snapshot: _Snapshot) -> Ledger:
    ledger = Ledger(snapshot.pool)
    for name in _COPIED:
        setattr(ledger, name, getattr(snapshot, name))
    ledger.inventory.load(snapshot.inventory)
    ledger.claim_sizes.load(snapshot.claim_sizes)
    for event_id in snapshot.ids:
        ledger.remember_id(event_id)
    for name, ids in snapshot.senders_ids.items():
        for event_id in ids:
            ledger.remember_id(event_id, name)
    ledger.senders = {sender.name: sender for sender in snapshot.senders}
    for window, known_since in snapshot.windows:
        windows.add(ledger, window, known_since)
    ledger.groups.budgets = {budget.group: budget for budget in snapshot.budgets}
    _restore_nodes(ledger, snapshot)
    ledger.usage.load(snapshot.policy_state.get("usage"), ledger.settings, ledger.nodes)
    _restore_claims(ledger, snapshot.claims)
    for job in snapshot.jobs:
        restore_job(ledger, job)
    ledger.ended_jobs.update(snapshot.ended_jobs)
    _restore_offers(ledger, snapshot)
    for name, turn, own_turn, spec in reversed(snapshot.roles):
        role = ledger.tree.declare(spec) if spec else ledger.roles[name]
        role.turn, role.own_turn = turn, own_turn
    ledger.tree.turns, ledger.tree.declared = snapshot.turns, set(snapshot.declared)
    for name, limit_ms in snapshot.extended.items():
        ledger.gangs[name].extended_ms = limit_ms
    ledger.run_times.load(snapshot.runs)
    ledger.past_use.load(snapshot.remembered, ledger.settings.fairness_half_life_ms)
    ledger.changes = Changes()
    return ledger


def _restore_nodes(ledger: Ledger, snapshot: _Snapshot) -> None:
    ledger.slots = [None] * snapshot.slots
    for saved in snapshot.nodes:
        node = Node(saved.spec, saved.slot, saved.heard)
        node.cordoned, node.supply = saved.drained, saved.supply
        node.unhealthy, node.unhealthy_absent = saved.unhealthy, saved.unhealthy_absent
        node.detected = saved.detected
        if node.unhealthy or node.supply:
            node.recount()
        node_changes.enter(ledger, node)
        node_changes.hear(ledger, node, saved.heard)
    ledger.free_slots = [slot for slot, node in enumerate(ledger.slots) if node is None]


def _restore_claims(ledger: Ledger, claims: list[_Claim]) -> None:
    for saved in claims:
        claim = ClaimState(saved.spec, saved.arrival, saved.since)
        claim.attempt, claim.framework, claim.retry = saved.attempt, saved.framework, saved.retry
        claim.acked, claim.cap = saved.acked, saved.cap
        claim.limit_ms, claim.guess_ms = saved.limit_ms, saved.guess_ms
        claim_changes.enter(ledger, claim)
    for grant in sorted((saved.grant for saved in claims if saved.grant), key=attrgetter("seq")):
        claim_changes.stop_waiting(ledger, ledger.claims[grant.claim])
        accounts.place(ledger, ledger.claims[grant.claim], grant)
    for saved in claims:
        claim = ledger.claims[saved.spec.claim]
        if saved.revoked:
            accounts.mark_leaving(ledger, claim, saved.revoked)
        if saved.stuck:
            accounts.mark_stuck(ledger, claim)
        if saved.hold:
            accounts.add_hold(ledger, claim, saved.hold)
        if saved.plan:
            plans.set_plan(ledger, claim, saved.plan)
        if saved.aside:
            plans.on_set_aside(ledger, SetAside(after=0, claim=claim.name, nodes=saved.aside))
        if saved.due is not None:
            claim_changes.set_timer(ledger, claim, saved.due)
        if saved.grant and (saved.revoked or saved.limit_ms or ledger.settings.min_run_ms):
            claim_changes.set_run_timers(ledger, claim)


def _restore_offers(ledger: Ledger, snapshot: _Snapshot) -> None:
    for saved in snapshot.frameworks:
        offer_changes.on_subscribe(ledger, saved.spec)
        framework = ledger.frameworks[saved.spec.framework]
        framework.turn, framework.suppressed = saved.turn, set(saved.suppressed)
        for key, until in saved.refusals:
            offer_changes.set_refusal(ledger, framework, key, until)
    for offer, deadline in snapshot.offers:
        offer_changes.open_offer(ledger, offer, deadline)
