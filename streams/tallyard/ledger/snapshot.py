"""A ledger as bytes. Only facts are saved; every sum is counted again on loading."""

import gc
from decimal import Decimal
from operator import attrgetter

import msgspec

from tallyard.errors import TallyardError
from tallyard.ledger import accounts, claim_changes, node_changes, offer_changes
from tallyard.ledger.changes import Changes
from tallyard.ledger.claim import ClaimState, Retry
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.commands import Bind, Offer, Prebind, Revoke
from tallyard.model.events import Claim, NodeUp, SetRole, Subscribe
from tallyard.model.notes import Hold
from tallyard.model.resources import NOTHING, Resources, decode_hook, encode_hook
from tallyard.model.settings import Settings
from tallyard.model.values import Value

SNAPSHOT_VERSION = 1


class _Node(Value, frozen=True, kw_only=True):
    spec: NodeUp
    slot: int
    heard: int
    drained: bool = False
    unhealthy: dict[str, int] = msgspec.field(default_factory=dict)
    unhealthy_absent: tuple[tuple[str, str], ...] = ()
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
    retry: Retry | None = None
    hold: Hold | None = None
    aside: tuple[str, ...] = ()
    cap: Resources = NOTHING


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


_COPIED = ("time", "round_seq", "command_seq", "hash", "unowned_ms", "arrivals", "settings")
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
        ids=list(ledger.id_order),
        inventory=ledger.inventory.save(),
        claim_sizes=ledger.claim_sizes.save(),
        policy_state=ledger.save_policy_state(),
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
    return _Node(**{name: getattr(node, name) for name in _Node.__struct_fields__})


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
        due=claim.due,
        retry=claim.retry,
        hold=claim.hold,
        aside=claim.aside,
        cap=claim.cap,
    )


def _restore(snapshot: _Snapshot) -> Ledger:
    ledger = Ledger(snapshot.pool)
    for name in _COPIED:
        setattr(ledger, name, getattr(snapshot, name))
    ledger.inventory.load(snapshot.inventory)
    ledger.claim_sizes.load(snapshot.claim_sizes)
    ledger.policy_state = snapshot.policy_state
    for event_id in snapshot.ids:
        ledger.remember_id(event_id)
    _restore_nodes(ledger, snapshot)
    _restore_claims(ledger, snapshot.claims)
    _restore_offers(ledger, snapshot)
    for name, turn, own_turn, spec in reversed(snapshot.roles):
        role = ledger.tree.declare(spec) if spec else ledger.roles[name]
        role.turn, role.own_turn = turn, own_turn
    ledger.tree.turns = snapshot.turns
    ledger.changes = Changes()
    return ledger


def _restore_nodes(ledger: Ledger, snapshot: _Snapshot) -> None:
    ledger.slots = [None] * snapshot.slots
    for saved in snapshot.nodes:
        node = Node(saved.spec, saved.slot, saved.heard)
        node.drained, node.supply = saved.drained, saved.supply
        node.unhealthy, node.unhealthy_absent = saved.unhealthy, saved.unhealthy_absent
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
        claim_changes.enter(ledger, claim)
    for grant in sorted((saved.grant for saved in claims if saved.grant), key=attrgetter("seq")):
        accounts.place(ledger, ledger.waiting.pop(grant.claim), grant)
    for saved in claims:
        if saved.revoked or saved.hold or saved.aside or saved.due is not None:
            claim = ledger.claims[saved.spec.claim]
            claim.revoked = saved.revoked
            if saved.revoked:
                accounts.mark_leaving(ledger, claim)
            if saved.hold:
                accounts.add_hold(ledger, claim, saved.hold)
            claim_changes.set_aside(ledger, claim, saved.aside)
            claim_changes.set_due(ledger, claim, saved.due)


def _restore_offers(ledger: Ledger, snapshot: _Snapshot) -> None:
    for saved in snapshot.frameworks:
        offer_changes.on_subscribe(ledger, saved.spec)
        framework = ledger.frameworks[saved.spec.framework]
        framework.turn, framework.suppressed = saved.turn, set(saved.suppressed)
        for key, until in saved.refusals:
            offer_changes.set_refusal(ledger, framework, key, until)
    for offer, deadline in snapshot.offers:
        offer_changes.open_offer(ledger, offer, deadline)
