"""Finds the first line that could be bound, could revoke, or should have a plan."""

from tallyard.compiling import helper, kernel, routine, section
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.plans import could_ever_run, wants_own_plan
from tallyard.placement.backlog.rights import prepare
from tallyard.placement.backlog.rules import could_bind
from tallyard.placement.backlog.treap import comes_before, pass_stamp_down
from tallyard.placement.backlog.victims import begin_lane, could_revoke


@section
def _passes(t: Tables, line: int, side: int, goal: int) -> bool:
    if goal <= at.BIND_OWNER:
        return could_bind(t, line, side, goal == at.BIND_OWNER)
    if goal == at.REVOKE:
        return could_revoke(t, line, side)
    is_hopeless = not side and t.lines[line, at.HOPELESS] == t.pool[at.SHAPE_EPOCH]
    return not (is_hopeless and goal == at.PLAN) and could_ever_run(t, line, side)


@helper
def _was_tried(t: Tables, line: int, goal: int) -> bool:
    return t.lines[line, at.TRIED] == t.pool[at.EPOCH] + at.GOAL_MARK * goal


@helper
def _is_worth_a_look(t: Tables, line: int, best: int, order: int, above: float) -> bool:
    if order == at.OLDEST and t.lines[line, at.SINCE] > t.pool[at.STARVING_SINCE]:
        return False
    if order != at.OLDEST and t.lines[line, at.PRIORITY] <= above:
        return False
    return best == 0 or comes_before(t.lines, line, best, order)


@routine
def _best_below(t: Tables, root: int, best: int, goal: int, order: int, above: float) -> int:
    """The first line of the subtree that passes and comes before `best`; else `best`."""
    lines, words = t.lines, t.words
    begin_lane(t, root)
    bottom = int(t.pool[at.STACK_AT])
    words[bottom], top, matched = root, bottom + 1, t.pool[at.MATCHED]
    while top > bottom:
        top -= 1
        line = words[top]
        left, right = int(lines[line, at.LEFT]), int(lines[line, at.RIGHT])
        if not _is_worth_a_look(t, int(lines[line, at.BEST + order]), best, order, above):
            continue
        for side in range(at.SUBTREE if left or right else at.OWN_SIDE, -1, -1):
            if not side:
                pass_stamp_down(lines, line)
                is_tried = goal < at.PLAN and _was_tried(t, line, goal)
                t.pool[at.IS_SURE] *= not is_tried
                if is_tried or not _is_worth_a_look(t, line, best, order, above):
                    break
            if not _passes(t, line, side, goal):
                left, right = (0, 0) if side else (left, right)
                break
            if not side:
                best, matched = line, t.pool[at.MATCHED]
        if left and right:
            first, second = int(lines[left, at.BEST + order]), int(lines[right, at.BEST + order])
            left, right = (
                (right, left) if comes_before(lines, first, second, order) else (left, right)
            )
        for child in (left, right):
            words[top], top = child, top + (child != 0)
    t.pool[at.MATCHED] = matched
    return best


@section
def _head_could_bind(t: Tables, line: int) -> bool:
    return not _was_tried(t, line, at.BIND) and could_bind(t, line, 0, False)


@section
def _best_of_party(t: Tables, party: int, best: int, goal: int, above: float) -> int:
    lines, pool, first_lane = t.lines, t.pool, int(t.parties[party, at.FIRST_LANE])
    order, head, head_lane, lane = at.OLDEST if goal >= at.PLAN else at.FIRST, 0, 0, first_lane
    while lane and goal == at.BIND and pool[at.SHORTEST_FIRST]:
        line = int(lines[int(lines[lane, at.ROOT]), at.BEST + at.FIRST])
        if not head or comes_before(lines, line, head, at.FIRST):
            head, head_lane = line, lane
        lane = int(lines[lane, at.NEXT_LANE])
    if head and lines[head, at.SINCE] <= pool[at.STARVING_SINCE]:
        order = at.SHORTEST
    lane = first_lane
    while lane:
        root, flags = int(lines[lane, at.ROOT]), int(lines[lane, at.FLAGS])
        is_open = not (flags & at.HOLDING != 0 if goal >= at.PLAN else _was_tried(t, lane, goal))
        if goal <= at.BIND_OWNER and lines[root, at.STAMP + at.SUBTREE] == pool[at.CLOCK]:
            is_open = False
        if goal == at.REVOKE and lines[lane, at.STAMP] == pool[at.WRITES]:
            is_open = False
        if is_open and not flags & at.NOWHERE:
            oldest = int(lines[root, at.BEST + at.OLDEST])
            if goal != at.MORE_PLANS:
                pool[at.IS_SURE] = 1
                best = _best_below(t, root, best, goal, order, above)
                if goal == at.REVOKE and not best and pool[at.IS_SURE]:
                    lines[lane, at.STAMP] = pool[at.WRITES]
            elif _is_worth_a_look(t, oldest, best, order, above):
                if lines[oldest, at.VERDICT] != pool[at.SHAPE_EPOCH]:
                    oldest = _best_below(t, root, 0, goal, order, above)
                if (
                    oldest
                    and _is_worth_a_look(t, oldest, best, order, above)
                    and not _was_tried(t, oldest, goal)
                    and wants_own_plan(t, oldest)
                ):
                    best = oldest
        lane = int(lines[lane, at.NEXT_LANE])
    if best and order == at.SHORTEST and best != head and lines[head, at.PRIORITY] > above:
        matched = pool[at.MATCHED]
        is_open = not _was_tried(t, head_lane, goal)
        if is_open and not int(lines[head, at.FLAGS]) & at.NOWHERE and _head_could_bind(t, head):
            return head
        pool[at.MATCHED] = matched
    return best


@kernel
def first_line(t: Tables, goal: int, only: int, above: float) -> int:
    """In the fair order; for plans, the oldest of all unless BY_ROLE. It may be asked to look
    `only` at one party's lines with a priority `above` some other."""
    parties, best = t.parties, 0
    if goal == at.REVOKE and not t.pool[at.IS_PREPARED]:
        prepare(t)
    party = only or int(parties[0, at.FIRST_CHILD])
    while party:
        while parties[party, at.FIRST_CHILD]:
            party = int(parties[party, at.FIRST_CHILD])
        best = _best_of_party(t, party | 1, best, goal, above)
        if only or (best and (goal < at.PLAN or t.pool[at.BY_ROLE])):
            break
        while party and not parties[party, at.NEXT]:
            party = int(parties[party, at.PARENT])
        party = int(parties[party, at.NEXT])
    return best
