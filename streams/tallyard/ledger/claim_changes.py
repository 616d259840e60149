"""Every step in a claim's life.

    waiting --prebind--> in prebind --bind--> bound --revoke--> revoked
       |  ^------unreserve-----+----------------+------------------+
       +--------------bind----------------------^

A `release` ends it in any state, and so does `node_down` once it is bound. Events only note which
commands they make necessary (`Duty`); a command about a claim that has ended changes nothing.
"""

from msgspec.structs import replace

from tallyard.ledger import accounts, job_members, plans
from tallyard.ledger.changes import Duty
from tallyard.ledger.claim import ClaimState, Retry
from tallyard.ledger.gang import GangState
from tallyard.ledger.state import State
from tallyard.model.commands import Bind, Prebind, Revoke, Throttle, Unreserve
from tallyard.model.events import Ack, Claim, Extend, Release
from tallyard.model.notes import DropHold, Hold, Stuck
from tallyard.model.peers import Budget, Regroup

FAILED_NODES_KEPT = 16
LEAST_RESEND_MS = 1000
"""With `grace_ms` 0, a revoke is sent again this often."""


def on_claim(state: State, event: Claim) -> None:
    if (task := state.task_of.get(event.claim)) is not None:
        job_members.note_sent_again(task)
    elif event.claim not in state.claims:
        state.arrivals += 1
        claim = new_claim(state, event)
        if event.job is not None:
            job_members.join(state, claim, event.job)
        enter(state, claim)
        state.claim_sizes.observe(event, len(state.nodes))


def new_claim(state: State, spec: Claim) -> ClaimState:
    claim = ClaimState(spec, state.arrivals, state.time)
    if claim.limit_ms is None and state.tree.timed:
        claim.limit_ms = state.tree.time_limit(spec.role)
    if spec.gang is not None and spec.gang.name in state.gangs:
        claim.limit_ms = state.gangs[spec.gang.name].extended_ms or claim.limit_ms
    claim.guess_ms = state.run_times.guess(claim)
    return claim


def enter(state: State, claim: ClaimState) -> None:
    state.claims[claim.name] = claim
    _start_waiting(state, claim)
    state.tree.enter(claim.spec.role)
    if (spec := claim.spec.gang) is not None:
        gang = state.gangs.get(spec.name) or state.gangs.setdefault(spec.name, GangState(spec))
        gang.members[claim.name] = claim
        gang.waiting += 1
    state.changes.queue[claim] = None


def _start_waiting(state: State, claim: ClaimState) -> None:
    state.waiting[claim.name] = claim
    if claim.spec.sender is not None:
        state.waiting_of[claim.spec.sender] += 1


def on_release(state: State, event: Release) -> None:
    claim = state.claims.get(event.claim)
    if claim is not None and claim.is_ended_by(event):
        if claim.task is not None:
            job_members.note_release(claim, claim.task, event)
        if type(claim.grant) is Prebind or _runs_unaware(claim, event):
            state.changes.duties.append(Duty("ended", claim, claim.placed, "released"))
        elif claim.revoked and (account := state.usage.accounts.get(claim.placed.node)):
            account.note_departure(claim.name, state.time)
        # The first engine's snapshots have no run times, so its rounds must teach none either.
        has_run = event.outcome is None or (event.outcome.started and not event.outcome.lost)
        if type(claim.grant) is Bind and state.engine > 1 and has_run:
            _learn_run_time(state, claim, claim.grant)
        end(state, claim)


def _runs_unaware(claim: ClaimState, event: Release) -> bool:
    """Agents read no releases of senders or of jobs, so a `revoke` must tell one to stop."""
    is_read = not (claim.spec.sender or claim.task)
    is_agents_word = event.sender is None and (event.attempt is not None or is_read)
    return claim.bound and bool(claim.spec.command) and not (is_agents_word or claim.revoked)


def _learn_run_time(state: State, claim: ClaimState, bind: Bind) -> None:
    """Once for a gang, and not from a run that was cut short or whose start is unknown."""
    ran_its_course = claim.revoked is None or claim.revoked.reason == "time_limit"
    if ran_its_course and not bind.rank and not bind.adopted:
        state.run_times.learn(claim, state.time - bind.time)


def on_regroup(state: State, event: Regroup) -> None:
    claim = state.claims.get(event.claim)
    if claim is None or claim.spec.groups == event.groups:
        return
    if claim.grant is not None:
        state.groups.remove(claim)
    claim.spec = replace(claim.spec, groups=event.groups)
    if (footprint := claim.grant or claim.hold) is not None:
        state.touch(state.nodes[footprint.node])
    if claim.grant is not None:
        state.groups.add(claim, state.nodes[claim.grant.node].slot)
    else:
        state.changes.queue[claim] = None


def on_budget(state: State, event: Budget) -> None:
    state.groups.set_budget(event)


def on_extend(state: State, event: Extend) -> None:
    claim = state.claims[event.claim]
    if claim.spec.gang is not None:
        state.gangs[claim.spec.gang.name].extended_ms = event.max_run_ms
    for member in state.gang_of(claim):
        member.limit_ms = event.max_run_ms
        state.changes.queue[member] = None
        if member.grant is not None:
            set_run_timers(state, member)
            state.touch(state.nodes[member.grant.node])
            role = state.roles[member.spec.role]
            state.changes.charged[role] = None


def end(state: State, claim: ClaimState) -> None:
    cancel_timer(state, claim)
    if claim.grant is not None:
        _unplace(state, claim)
        state.claim_sizes.ended += 1
    else:
        stop_waiting(state, claim)
        state.changes.queue[claim] = None
    del state.claims[claim.name]
    if (gang := claim.spec.gang) is not None:
        del state.gangs[gang.name].members[claim.name]
        if not state.gangs[gang.name].members:
            del state.gangs[gang.name]
        state.changes.queue[claim] = None
    if claim.task is not None:
        job_members.leave(state, claim, claim.task)
    state.tree.leave(claim.spec.role)


def wait_again(state: State, claim: ClaimState) -> None:
    cancel_timer(state, claim)
    _unplace(state, claim)
    _start_waiting(state, claim)
    state.changes.queue[claim] = None
    if claim.spec.gang is not None:
        state.gangs[claim.spec.gang.name].waiting += 1


def on_ack(state: State, event: Ack) -> None:
    claim = state.claims.get(event.claim)
    if claim is None or claim.grant is None or claim.acked or claim.attempt != event.attempt:
        return
    if claim.in_prebind != (event.step == "prebind"):
        return
    claim.acked = True
    if claim.in_prebind:
        cancel_timer(state, claim)
    if not event.ok:
        state.changes.duties.append(Duty("failed", claim, claim.grant, event.reason or ""))
    elif claim.in_prebind:
        state.changes.duties.append(Duty("acked", claim, claim.grant))


def on_grant(state: State, grant: Bind | Prebind) -> None:
    claim = state.claims[grant.claim]
    cancel_timer(state, claim)
    if claim.grant is not None:
        claim.grant, claim.acked = grant, False
        state.touch(state.nodes[grant.node])
    else:
        stop_waiting(state, claim)
        claim.attempt = grant.attempt
        if claim.since != state.time:
            claim.guess_ms = state.run_times.guess(claim)
        accounts.place(state, claim, grant)
        state.tree.serve(state.roles[grant.role])
    if type(grant) is Prebind:
        timeout_ms = max(state.settings.prebind_timeout_ms, claim.spec.prebind_timeout_ms or 0)
        set_timer(state, claim, state.uptime + timeout_ms)
    if claim.limit_ms is not None or state.settings.min_run_ms:
        set_run_timers(state, claim)


def on_unreserve(state: State, command: Unreserve) -> None:
    claim = state.claims.get(command.claim)
    if claim is None or claim.grant is None:
        return
    if claim.task is not None and claim.bound:
        job_members.note_failed_bind(state, claim, claim.task)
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
            set_timer(state, claim, command.retry_at)


def on_revoke(state: State, command: Revoke) -> None:
    claim = state.claims.get(command.claim)
    if claim is None or claim.grant is None:
        return
    if claim.revoked is None:
        accounts.mark_leaving(state, claim, command)
        if claim.task is not None:
            claim.task.note_revoke(claim.name, command.reason)
        set_run_timers(state, claim)
        if claim.spec.gang is not None:
            state.changes.queue[claim] = None
    set_timer(state, claim, state.time + (state.settings.grace_ms or LEAST_RESEND_MS))


def on_stuck(state: State, note: Stuck) -> None:
    accounts.mark_stuck(state, state.claims[note.claim])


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


def set_run_timers(state: State, claim: ClaimState) -> None:
    """For a placed claim: its time limit, the end of its least run, and when it counts as stuck."""
    grant, settings, timers = claim.placed, state.settings, state.timers
    _cancel_run_timers(state, claim)
    if claim.revoked is not None:
        if (due := claim.revoked.deadline + settings.stuck_ms) > state.time:
            timers.set(("stuck", claim.name), due)
        return
    if claim.limit_ms is not None and claim.bound:
        timers.set(("limit", claim.name), grant.time + claim.limit_ms)
    if grant.tier != "firm" and grant.time + settings.min_run_ms > state.time:
        timers.set(("min_run", claim.name), grant.time + settings.min_run_ms)


def _cancel_run_timers(state: State, claim: ClaimState) -> None:
    for kind in ("stuck", "limit", "min_run"):
        state.timers.cancel((kind, claim.name))


def _unplace(state: State, claim: ClaimState) -> None:
    if claim.limit_ms is not None or claim.revoked or state.settings.min_run_ms:
        _cancel_run_timers(state, claim)
    accounts.unplace(state, claim)


def set_timer(state: State, claim: ClaimState, due: int) -> None:
    """Sets the one timer that a claim can have in its present state."""
    if claim.in_prebind:
        claim.ack_by = due
    elif claim.grant is None:
        claim.retry_at = due
    else:
        claim.resend_at = due
    (state.uptime_timers if claim.in_prebind else state.timers).set(("claim", claim.name), due)


def cancel_timer(state: State, claim: ClaimState) -> None:
    if claim.ack_by is not None:
        state.uptime_timers.cancel(("claim", claim.name))
    elif claim.retry_at is not None or claim.resend_at is not None:
        state.timers.cancel(("claim", claim.name))
    claim.ack_by = claim.retry_at = claim.resend_at = None


def stop_waiting(state: State, claim: ClaimState) -> None:
    del state.waiting[claim.name]
    if claim.spec.sender is not None:
        state.waiting_of[claim.spec.sender] -= 1
    if claim.spec.gang is not None:
        state.gangs[claim.spec.gang.name].waiting -= 1
    if claim.hold is not None:
        accounts.remove_hold(state, claim)
    if claim.plan is not None:
        plans.set_plan(state, claim, None)
