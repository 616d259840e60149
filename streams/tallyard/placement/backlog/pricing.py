"""The cheapest victims on one node: the lowest priority, then the least work, then the newest."""

from tallyard.compiling import helper, routine, section
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.rights import lose, may_revoke
from tallyard.placement.backlog.rules import need, unreserved
from tallyard.placement.backlog.sharers import credit_sharers, frees_enough
from tallyard.placement.backlog.sorting import sort_rows

MOST_STEPS = 4096
"""Of the search on one node, beyond one for each victim. It is exact for 11 of them."""
LOWER_PRIORITY = 2.0**-20
"""What work weighs below the highest priority that must go."""
NONE, GAVE_UP, FOUND = -1, -2, 0
AS_OWNER, ANY_ANSWER = 1, 2
"""The bits of a search's `mode`."""


@helper
def _frees(t: Tables, pick: int, field: int, column: int) -> float:
    return t.picks[pick, field + column * at.PICK_STRIDE]


@helper
def begin_node(t: Tables, slot: int) -> None:
    if t.nodes[slot, at.NODE_TRY] != t.pool[at.TRY]:
        t.nodes[slot, at.NODE_TRY], t.nodes[slot, at.SEATS] = t.pool[at.TRY], 0
        for column in range(len(t.columns)):
            t.nodes[slot, at.EXTRA + column * at.NODE_STRIDE] = 0


@routine
def gather(t: Tables, line: int, side: int, slot: int, as_owner: bool) -> int:
    """Sets what one more member would LACK there, and lists in `picks` who may be revoked."""
    picks, running, count = t.picks, t.running, 0
    begin_node(t, slot)
    is_single = t.lines[line, at.COUNT] == 1 and t.nodes[slot, at.SEATS] == 0
    for column in range(len(t.columns)):
        is_single &= t.nodes[slot, at.EXTRA + column * at.NODE_STRIDE] == 0
    future, t.pool[at.HAS_SHARERS] = at.FUTURE + unreserved(t, line, slot), 0
    for column in range(len(t.columns)):
        cell, wanted = column * at.NODE_STRIDE, need(t, line, side, column)
        free = t.nodes[slot, future + cell] + t.nodes[slot, at.EXTRA + cell]
        free -= t.nodes[slot, at.FRAGMENTS + cell] if is_single else 0.0
        t.columns[column, at.LACK] = wanted - free if wanted else 0.0
    first = int(t.nodes[slot, at.FIRST_RUN])
    for row in range(first, first + int(t.nodes[slot, at.RUNS])):
        victim, running[row, at.RUN_PICK] = int(running[row, at.VICTIM]), -1
        if not may_revoke(t, line, side, victim, as_owner):
            continue
        pick = count if victim == row else 0
        while pick < count and picks[pick, at.PICK] != victim:
            pick += 1
        if pick == count:
            count += 1
            for cell in range(picks.shape[1]):
                picks[pick, cell] = 0
            picks[pick, at.PICK], picks[pick, at.PICK_SEQ] = victim, running[victim, at.SEQ]
            picks[pick, at.PICK_LEVEL] = running[victim, at.RUN_PRIORITY]
        running[row, at.RUN_PICK] = pick
        if is_single and running[row, at.NEXT_SHARER]:
            t.pool[at.HAS_SHARERS] = 1
        for column in range(len(t.columns)):
            picks[pick, at.FREES + column * at.PICK_STRIDE] += running[row, at.AMOUNT + column]
    return count


@section
def _line_up(t: Tables, count: int, level: float) -> int:
    """Lists the useful picks up to that priority, the best value first, with what each and those
    after it free in all (REST), and at what least cost for each unit (RATE)."""
    picks, start, listed = t.picks, int(t.pool[at.ORDER_AT]), 0
    for pick in range(count):
        value, picks[pick, at.IS_BEST] = 0.0, 0
        for column in range(len(t.columns)):
            lack = t.columns[column, at.LACK]
            if lack > 0:
                value += min(_frees(t, pick, at.FREES, column) / lack, 1.0)
        if value and picks[pick, at.PICK_LEVEL] <= level:
            weight = 1.0 if picks[pick, at.PICK_LEVEL] == level else LOWER_PRIORITY
            cost = picks[pick, at.PICK_COST] = (
                t.running[int(picks[pick, at.PICK]), at.WORK] * weight
            )
            picks[pick, at.PICK_KEY], t.words[start + listed] = cost / value, pick
            listed += 1
    sort_rows(t.words, start, listed, picks, at.PICK_KEY, at.PICK_SEQ)
    for column in range(len(t.columns)):
        rest, rate = 0.0, at.INF
        for place in range(start + listed - 1, start - 1, -1):
            pick = t.words[place]
            amount = _frees(t, pick, at.FREES, column)
            if amount:
                rest, rate = rest + amount, min(rate, picks[pick, at.PICK_COST] / amount)
            picks[pick, at.REST + column * at.PICK_STRIDE] = rest
            picks[pick, at.RATE + column * at.PICK_STRIDE] = rate
    return listed


@helper
def _take(t: Tables, pick: int, sign: int, as_owner: bool) -> None:
    t.picks[pick, at.IS_TAKEN] += sign
    for column in range(len(t.columns)):
        t.columns[column, at.BUDGET] -= sign * _frees(t, pick, at.FREES, column)
    if not as_owner:
        lose(t, int(t.picks[pick, at.PICK]), sign)


@section
def _search(t: Tables, line: int, side: int, slot: int, listed: int, mode: int) -> int:
    """Branch and bound."""
    picks, words, columns, as_owner = t.picks, t.words, t.columns, mode & AS_OWNER != 0
    start = int(t.pool[at.ORDER_AT])
    chosen, depth, place, cost, best = start + listed, 0, 0, 0.0, at.INF
    for column in range(len(columns)):
        columns[column, at.BUDGET] = columns[column, at.LACK]
    steps = listed + MOST_STEPS
    while True:
        steps -= 1
        pick, is_met, is_useful, bound = words[start + min(place, listed - 1)], True, False, 0.0
        for column in range(len(columns)):
            lack = columns[column, at.BUDGET]
            if lack > 0:
                is_met, is_useful = False, is_useful or _frees(t, pick, at.FREES, column) > 0
                has_enough = place < listed and _frees(t, pick, at.REST, column) >= lack
                bound = max(
                    bound, lack * _frees(t, pick, at.RATE, column) if has_enough else at.INF
                )
        if is_met and t.pool[at.HAS_SHARERS] and not frees_enough(t, line, side, slot):
            is_met, is_useful, bound = False, True, 0.0 if place < listed else at.INF
        is_cheaper = (cost + bound) * at.ROUNDING < best
        if is_met and is_cheaper:
            best, t.nodes[slot, at.COST], t.nodes[slot, at.NEWEST] = cost, cost, at.INF
            for number in range(listed):
                picks[words[start + number], at.IS_BEST] = 0
            for number in range(depth):
                taken = words[start + words[chosen + number]]
                picks[taken, at.IS_BEST] = 1
                t.nodes[slot, at.NEWEST] = min(t.nodes[slot, at.NEWEST], picks[taken, at.PICK_SEQ])
            steps = 0 if mode & ANY_ANSWER else steps
        if not is_met and is_cheaper and steps > 0:
            if is_useful and may_revoke(t, line, side, int(picks[pick, at.PICK]), as_owner):
                _take(t, pick, 1, as_owner)
                words[chosen + depth], depth = place, depth + 1
                cost += picks[pick, at.PICK_COST]
            place += 1
        elif depth:
            depth -= 1
            place = words[chosen + depth] + 1
            _take(t, words[start + place - 1], -1, as_owner)
            cost = 0.0
            for number in range(depth if steps > 0 else 0):
                cost += picks[words[start + words[chosen + number]], at.PICK_COST]
        else:
            t.pool[at.IS_SURE] *= steps > 0 or best < at.INF
            return FOUND if best < at.INF else GAVE_UP if steps <= 0 else NONE


@routine
def price(t: Tables, line: int, side: int, slot: int, mode: int) -> int:
    """Sets the node's LEVEL, COST and NEWEST for one more member, and marks the picks that are
    IS_BEST. Returns how many picks there are, or else NONE or GAVE_UP."""
    count = gather(t, line, side, slot, mode & AS_OWNER != 0)
    lacks, outcome = False, NONE
    for column in range(len(t.columns)):
        lacks = lacks or t.columns[column, at.LACK] > 0
    t.nodes[slot, at.LEVEL], t.nodes[slot, at.COST], t.nodes[slot, at.NEWEST] = -at.INF, 0, 0
    level = -at.INF
    while lacks and outcome != FOUND:
        above = at.INF
        for pick in range(count):
            if t.picks[pick, at.PICK_LEVEL] > level:
                above = min(above, t.picks[pick, at.PICK_LEVEL])
        t.nodes[slot, at.LEVEL] = above
        if above == at.INF:
            return outcome
        level = at.NEVER if mode & ANY_ANSWER else above
        if t.pool[at.HAS_SHARERS]:
            credit_sharers(t, line, side, slot, count, level)
        listed = _line_up(t, count, level)
        if listed:
            outcome = _search(t, line, side, slot, listed, mode)
    return count if lacks else 0
