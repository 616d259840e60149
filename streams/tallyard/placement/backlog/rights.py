"""Whom a line may revoke. This is `fairness.rights` in floats, which errs towards yes."""

from tallyard.compiling import helper, routine, section
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.rules import need, priority, total


@helper
def party_bit(party: int) -> int:
    """A float holds 53 bits, so parties share them, and only a missing bit proves anything."""
    return 1 << party % 53


@helper
def _share(t: Tables, party: int, less: int) -> float:
    """Without what is in the party's field `less`, unless that is 0."""
    most = t.parties[party, at.FLOOR]
    for column in range(len(t.columns)):
        cell = column * at.PARTY_STRIDE
        held = t.parties[party, at.HELD + cell] - (t.parties[party, less + cell] if less else 0.0)
        most = max(most, held * t.columns[column, at.SCALE])
    return most / t.parties[party, at.WEIGHT]


@section
def _sum_gangs(t: Tables) -> None:
    running, pool = t.running, t.pool
    pool[at.TRY] += 1
    for slot in range(int(pool[at.SLOTS])):
        first = int(t.nodes[slot, at.FIRST_RUN])
        for row in range(first, first + int(t.nodes[slot, at.RUNS])):
            size, gang = 0.0, int(running[row, at.GANG])
            for column in range(len(t.columns)):
                size = max(size, running[row, at.AMOUNT + column] * t.columns[column, at.SCALE])
            running[row, at.WORK] = size * (pool[at.NOW] - running[row, at.BOUND_AT] + 1)
            if not gang:
                continue
            if running[gang, at.RUN_TRY] != pool[at.TRY]:
                for cell in range(running.shape[1]):
                    running[gang, cell] = running[row, cell] if cell < at.AMOUNT else 0.0
                running[gang, at.NEXT_MEMBER] = running[gang, at.MEMBERS] = 0
                running[gang, at.WORK], running[gang, at.STATE] = 0, at.LENT
                running[gang, at.RUN_TRY] = pool[at.TRY]
            running[row, at.NEXT_MEMBER] = running[gang, at.NEXT_MEMBER]
            running[gang, at.NEXT_MEMBER] = row
            running[gang, at.MEMBERS] += 1
            running[gang, at.WORK] += running[row, at.WORK]
            for cell in range(at.RUN_PRIORITY, at.BOUND_AT + 1):
                running[gang, cell] = max(running[gang, cell], running[row, cell])
            for cell in range(at.AMOUNT, running.shape[1]):
                running[gang, cell] += running[row, cell]
            # A gang that began prebind in this round is left alone, or the round might not end.
            is_new = running[row, at.SEQ] > pool[at.ROUND_BEGAN]
            state = running[row, at.STATE]
            if state == at.STAYING or (state == at.PREPARING and is_new):
                running[gang, at.STATE] = at.STAYING


@section
def _sum_victims(t: Tables, slot: int) -> None:
    running, parties, nodes = t.running, t.parties, t.nodes
    for column in range(len(t.columns)):
        free = max(nodes[slot, at.FUTURE + column * at.NODE_STRIDE], 0.0)
        t.columns[column, at.MOST_FREE] = max(t.columns[column, at.MOST_FREE], free)
        t.columns[column, at.ALL_FREE] += free
        nodes[slot, at.YIELD + column * at.NODE_STRIDE] = 0
    first, lenders = int(nodes[slot, at.FIRST_RUN]), 0
    for row in range(first, first + int(nodes[slot, at.RUNS])):
        gang, party = int(running[row, at.GANG]), int(running[row, at.RUN_PARTY])
        state = running[gang or row, at.STATE]
        if state == at.STAYING or state == at.LEAVING:
            running[row, at.VICTIM] = 0
            continue
        is_whole = gang != 0 and running[gang, at.MEMBERS] <= running[row, at.LEAST_MEMBERS]
        victim = running[row, at.VICTIM] = gang if is_whole else row
        parties[party, at.LOWEST] = min(parties[party, at.LOWEST], running[victim, at.RUN_PRIORITY])
        for column in range(len(t.columns)):
            amount, cell = running[row, at.AMOUNT + column], column * at.PARTY_STRIDE
            nodes[slot, at.YIELD + column * at.NODE_STRIDE] += amount
            parties[party, at.BORROWED + cell] += amount
            whole = running[victim, at.AMOUNT + column]
            parties[party, at.SMALLEST + cell] = min(parties[party, at.SMALLEST + cell], whole)
        while party > 0:
            lenders, party = lenders | party_bit(party), int(parties[party, at.PARENT])
    nodes[slot, at.LENDERS] = lenders


@routine
def prepare(t: Tables) -> None:
    """Sums what can be revoked: by gang, by node and by party."""
    parties, count = t.parties, int(t.pool[at.PARTIES])
    t.pool[at.IS_PREPARED] = 1
    for party in range(count):
        parties[party, at.LOWEST], parties[party, at.MOST_KEPT] = at.INF, -1.0
        parties[party, at.FIRST_LENDER] = 0
        for column in range(len(t.columns)):
            parties[party, at.BORROWED + column * at.PARTY_STRIDE] = 0
            parties[party, at.SMALLEST + column * at.PARTY_STRIDE] = at.INF
    for column in range(len(t.columns)):
        t.columns[column, at.MOST_FREE] = t.columns[column, at.ALL_FREE] = 0
    _sum_gangs(t)
    for slot in range(int(t.pool[at.SLOTS])):
        _sum_victims(t, slot)
    for party in range(count - 1, 1, -1):  # children come after their parents
        if parties[party, at.LOWEST] == at.INF:
            continue
        parent = int(parties[party, at.PARENT])
        parties[party, at.SHARE] = _share(t, party, 0)
        kept = parties[party, at.KEPT] = _share(t, party, at.SMALLEST) * at.ROUNDING
        parties[parent, at.MOST_KEPT] = max(parties[parent, at.MOST_KEPT], kept)
        parties[parent, at.LOWEST] = min(parties[parent, at.LOWEST], parties[party, at.LOWEST])
        parties[party, at.NEXT_LENDER] = parties[parent, at.FIRST_LENDER]
        parties[parent, at.FIRST_LENDER] = party
        for cell in range(0, len(t.columns) * at.PARTY_STRIDE, at.PARTY_STRIDE):
            parties[parent, at.BORROWED + cell] += parties[party, at.BORROWED + cell]
            smallest = at.SMALLEST + cell
            parties[parent, smallest] = min(parties[parent, smallest], parties[party, smallest])


@helper
def _add_to_budget(t: Tables, rival: int, bar: float) -> None:
    """What the rival could lose and still have that share, and its guarantee."""
    parties, least = t.parties, bar * t.parties[rival, at.WEIGHT] / at.ROUNDING
    high = 1 if parties[rival, at.FLOOR] >= least else 0
    for column in range(len(t.columns)):
        if (
            parties[rival, at.HELD + column * at.PARTY_STRIDE] * t.columns[column, at.SCALE]
            >= least
        ):
            high += 1
    for column in range(len(t.columns)):
        cell, scale = column * at.PARTY_STRIDE, t.columns[column, at.SCALE]
        held, most = parties[rival, at.HELD + cell], parties[rival, at.BORROWED + cell]
        if high == 1 and held * scale >= least > 0:
            most = min(most, held - least / scale)
        if parties[rival, at.GUARANTEE + cell] > 0:
            most = min(most, max(held - parties[rival, at.GUARANTEE + cell], 0.0))
        t.columns[column, at.BUDGET] += most


@routine
def find_rivals(t: Tables, line: int, side: int, as_owner: bool) -> bool:
    """Marks the parties that the line could take from. False if they have too little."""
    parties, columns = t.parties, t.columns
    ask = t.pool[at.ASK] = t.pool[at.ASK] + 1
    party = int(t.lines[line, at.PARTY])
    rivals = party_bit(party) * (parties[party, at.LOWEST] < priority(t.lines, line, side))
    for column in range(len(columns)):
        own = parties[party, at.BORROWED + column * at.PARTY_STRIDE]
        columns[column, at.BUDGET] = own if rivals else 0.0
    while party >= 0:
        parties[party, at.PARTY_ASK], parties[party, at.RIVAL] = ask, -1
        bar = parties[party, at.FLOOR]
        for column in range(len(columns)):
            amount, cell = total(t, line, side, column), column * at.PARTY_STRIDE
            if as_owner:
                columns[column, at.BUDGET] = parties[party, at.BORROWED + cell]
            if (
                amount
                and amount > parties[party, at.ROOM_LATER + cell] + columns[column, at.BUDGET]
            ):
                return False
            bar = max(bar, (parties[party, at.HELD + cell] + amount) * columns[column, at.SCALE])
        bar, parent = bar / parties[party, at.WEIGHT], int(parties[party, at.PARENT])
        if not as_owner and parent >= 0 and bar <= parties[parent, at.MOST_KEPT]:
            mine, rival = _share(t, party, 0) * at.ROUNDING, int(parties[parent, at.FIRST_LENDER])
            while rival:
                is_ahead = mine < parties[rival, at.SHARE] and bar <= parties[rival, at.KEPT]
                if is_ahead and rival != party:
                    parties[rival, at.PARTY_ASK], parties[rival, at.RIVAL] = ask, party
                    parties[rival, at.BAR], rivals = bar, rivals | party_bit(rival)
                    _add_to_budget(t, rival, bar)
                rival = int(parties[rival, at.NEXT_LENDER])
        party = parent
    count, t.pool[at.RIVALS] = t.lines[line, at.COUNT], rivals
    for column in range(len(columns)):
        free = min(count * columns[column, at.MOST_FREE], columns[column, at.ALL_FREE])
        if count * need(t, line, side, column) > (free + columns[column, at.BUDGET]) * at.ROUNDING:
            return False
    return rivals != 0 or as_owner


@helper
def lost(t: Tables, party: int, column: int) -> float:
    if t.parties[party, at.PARTY_TRY] != t.pool[at.TRY]:
        return 0.0
    return t.parties[party, at.LOST + column * at.PARTY_STRIDE]


@routine
def lose(t: Tables, victim: int, sign: int) -> None:
    """Counts the victim as gone from its role, until the next TRY."""
    party = int(t.running[victim, at.RUN_PARTY])
    while party > 0:
        for column in range(len(t.columns)):
            amount = lost(t, party, column) + sign * t.running[victim, at.AMOUNT + column]
            t.parties[party, at.LOST + column * at.PARTY_STRIDE] = amount
        t.parties[party, at.PARTY_TRY] = t.pool[at.TRY]
        party = int(t.parties[party, at.PARENT])


@routine
def _is_fair(t: Tables, line: int, side: int, victim: int, rival: int) -> bool:
    parties, mine = t.parties, int(t.parties[rival, at.RIVAL])
    left = parties[rival, at.FLOOR]
    for column in range(len(t.columns)):
        amount, cell = t.running[victim, at.AMOUNT + column], column * at.PARTY_STRIDE
        held = parties[rival, at.HELD + cell]
        left = max(left, (held - lost(t, rival, column) - amount) * t.columns[column, at.SCALE])
        if t.columns[column, at.LACK] > 0:
            would_hold = parties[mine, at.HELD + cell] + total(t, line, side, column)
            if (
                would_hold * parties[rival, at.WEIGHT]
                > held * parties[mine, at.WEIGHT] * at.ROUNDING
            ):
                return False
        level = int(t.running[victim, at.RUN_PARTY]) if amount else -1
        while level >= rival:
            kept = parties[level, at.HELD + cell] - lost(t, level, column) - amount
            if parties[level, at.GUARANTEE + cell] > max(kept, 0.0):
                return False
            level = int(parties[level, at.PARENT])
    return left / parties[rival, at.WEIGHT] * at.ROUNDING >= parties[rival, at.BAR]


@helper
def may_revoke(t: Tables, line: int, side: int, victim: int, as_owner: bool) -> bool:
    """Beside those lost already, to get the columns that have a LACK. After `find_rivals`."""
    if victim == 0 or t.running[victim, at.RUN_TRY] == t.pool[at.TRY]:
        return False
    if as_owner:
        return True
    if t.running[victim, at.BOUND_AT] > t.pool[at.MATURE_SINCE]:
        return False
    rival = int(t.running[victim, at.RUN_PARTY])
    if rival == t.lines[line, at.PARTY]:
        return t.running[victim, at.RUN_PRIORITY] < priority(t.lines, line, side)
    while t.parties[rival, at.PARTY_ASK] != t.pool[at.ASK]:
        rival = int(t.parties[rival, at.PARENT])
    return t.parties[rival, at.RIVAL] >= 0 and _is_fair(t, line, side, victim, rival)
