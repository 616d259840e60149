"""How plans change the ledger."""

from msgspec.structs import replace

from tallyard.ledger.claim import ClaimState
from tallyard.ledger.state import State
from tallyard.model.notes import DropPlan, Plan, SetAside
from tallyard.model.resources import NOTHING


def on_plan(state: State, note: Plan) -> None:
    claim = state.claims[note.claim]
    if note.seats is None and claim.plan is not None:
        note = replace(note, seats=claim.plan.seats)
    set_plan(state, claim, note)


def on_drop_plan(state: State, note: DropPlan) -> None:
    set_plan(state, state.claims[note.claim], None)


def on_set_aside(state: State, note: SetAside) -> None:
    """A plan that is due for review at once."""
    seats = dict.fromkeys(note.nodes, NOTHING)
    plan = Plan(after=0, claim=note.claim, seats=seats, whole=True) if seats else None
    set_plan(state, state.claims[note.claim], plan)


def set_plan(state: State, claim: ClaimState, plan: Plan | None) -> None:
    for each, owner in ((claim.plan, None), (plan, claim)):
        for node in map(state.nodes.__getitem__, (each and each.seats) or ()):
            node.planned_for = owner
            state.touch(node)
        if each is not None and each.freed:
            role = state.roles[claim.spec.role]
            state.changes.roles[role] = state.changes.charged[role] = None
    if (plan is None) != (claim.plan is None):
        state.changes.queue[claim] = None
    claim.plan = plan
    if plan is None:
        state.planned.pop(claim.name, None)
    else:
        state.planned[claim.name] = claim
