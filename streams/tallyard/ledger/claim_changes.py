"""Every step in a claim's life.

    waiting --prebind--> in prebind --bind--> bound --revoke--> revoked
       |  ^------unreserve-----+----------------+------------------+
       +--------------bind----------------------^

A `release` ends it in any state, and so does `node_down` once it is bound. Events only note which
commands they make necessary (`Duty`); a command about a claim that has ended changes nothing.
"""

from msgspec.structs import replace

from tallyard.ledger import accounts
from tallyard.ledger.changes import Duty
from tallyard.ledger.claim import ClaimState, Retry
from tallyard.ledger.state import State
from tallyard.model.commands import Bind, Prebind, Revoke, Throttle, Unreserve
from tallyard.model.events import Ack, Claim, Release
from tallyard.model.notes import DropHold, Hold, SetAside

FAILED_NODES_KEPT = 16
LEAST_RESEND_MS = 1000
"""With `grace_ms` 0, a revoke is sent again this often."""


def on_claim(state: State, event: Claim) -> None:
    if event.claim not in state.claims:
        state.arrivals += 1
        enter(state, ClaimState(event, state.arrivals, state.time))
        state.claim_sizes.observe(event, len(state.nodes))


def enter(state: State, claim: ClaimState) -> None:
    state.claims[claim.name] = state.waiting[claim.name] = claim
    state.tree.enter(claim.spec.role)
    if claim.spec.gang is not None:
        state.gangs.setdefault(claim.spec.gang.name, {})[claim.name] = claim
    state.changes.queue[claim] = None


def on_release(state: State, event: Release) -> None:
    claim = state.claims.get(event.claim)
    if claim is not None:
        if type(claim.grant) is Prebind:
            state.changes.duties.append(Duty("ended", claim, claim.grant, "released"))
        end(state, claim)


def end(state: State, claim: ClaimState) -> None:
    if claim.due is not None:
        set_due(state, claim, None)
    if claim.grant is not None:
        accounts.unplace(state, claim)
        state.claim_sizes.ended += 1
    else:
        _stop_waiting(state, claim)
        state.changes.queue[claim] = None
    del state.claims[claim.name]
    if (gang := claim.spec.gang) is not None:
        del state.gangs[gang.name][claim.name]
        if not state.gangs[gang.name]:
            del state.gangs[gang.name]
        state.changes.queue[claim] = None
    state.tree.leave(claim.spec.role)


def wait_again(state: State, claim: ClaimState) -> None:
    set_due(state, claim, None)
    accounts.unplace(state, claim)
    state.waiting[claim.name] = claim
    state.changes.queue[claim] = None


def on_ack(state: State, event: Ack) -> None:
    claim = state.claims.get(event.claim)
    if claim is None or claim.grant is None or claim.acked or claim.attempt != event.attempt:
        return
    if claim.in_prebind != (event.step == "prebind"):
        return
    claim.acked = True
    if claim.in_prebind:
        set_due(state, claim, None)
    if not event.ok:
        state.changes.duties.append(Duty("failed", claim, claim.grant, event.reason or ""))
    elif claim.in_prebind:
        state.changes.duties.append(Duty("acked", claim, claim.grant))


def on_grant(state: State, grant: Bind | Prebind) -> None:
    claim = state.claims[grant.claim]
    if claim.due is not None:
        set_due(state, claim, None)
    if claim.grant is not None:
        accounts.remove_borrower(state, claim)
        claim.grant, claim.acked = grant, False
        accounts.add_borrower(state, claim)
        return
    _stop_waiting(state, claim)
    claim.attempt = grant.attempt
    accounts.place(state, claim, grant)
    state.tree.serve(state.roles[grant.role])
    if type(grant) is Prebind:
        set_due(state, claim, state.uptime + state.settings.prebind_timeout_ms)


def on_unreserve(state: State, command: Unreserve) -> None:
    claim = state.claims.get(command.claim)
    if claim is None or claim.grant is None:
        return
    wait_again(state, claim)
    if command.retry_at is not None:
        before = claim.retry or Retry(failures=0, failed_nodes=())
        nodes = before.failed_nodes
        if command.reason != "gang":
            nodes = (*(node for node in nodes if node != command.node), command.node)
        claim.retry = replace(
            before, failures=before.failures + 1, failed_nodes=nodes[-FAILED_NODES_KEPT:]
        )
        if command.retry_at > state.time:
            set_due(state, claim, command.retry_at)


def on_revoke(state: State, command: Revoke) -> None:
    claim = state.claims.get(command.claim)
    if claim is None or claim.grant is None:
        return
    if claim.revoked is None:
        claim.revoked = command
        accounts.mark_leaving(state, claim)
        if claim.spec.gang is not None:
            state.changes.queue[claim] = None
    set_due(state, claim, state.time + (state.settings.grace_ms or LEAST_RESEND_MS))


def on_throttle(state: State, command: Throttle) -> None:
    state.claims[command.claim].cap = command.resources


def on_hold(state: State, note: Hold) -> None:
    accounts.add_hold(state, state.claims[note.claim], note)
    state.changes.queue[state.claims[note.claim]] = None


def on_drop_hold(state: State, note: DropHold) -> None:
    drop_hold(state, state.claims[note.claim])


def drop_hold(state: State, claim: ClaimState) -> None:
    accounts.remove_hold(state, claim)
    state.changes.queue[claim] = None


def on_set_aside(state: State, note: SetAside) -> None:
    set_aside(state, state.claims[note.claim], note.nodes)


def set_aside(state: State, claim: ClaimState, nodes: tuple[str, ...]) -> None:
    for node in map(state.nodes.__getitem__, claim.aside):
        node.aside_for = None
        state.changes.freed[node] = state.changes.touched[node] = None
    for node in map(state.nodes.__getitem__, nodes):
        node.aside_for = claim
        state.changes.touched[node] = None
    state.nodes_set_aside += len(nodes) - len(claim.aside)
    if nodes:
        state.set_aside[claim.spec.role] = claim
    elif claim.aside:
        del state.set_aside[claim.spec.role]
    claim.aside = nodes


def set_due(state: State, claim: ClaimState, due: int | None) -> None:
    key = ("claim", claim.name)
    state.timers.cancel(key)
    state.uptime_timers.cancel(key)
    claim.due = due
    if due is not None:
        (state.uptime_timers if claim.in_prebind else state.timers).set(key, due)


def _stop_waiting(state: State, claim: ClaimState) -> None:
    del state.waiting[claim.name]
    if claim.hold is not None:
        accounts.remove_hold(state, claim)
    if claim.aside:
        set_aside(state, claim, ())
