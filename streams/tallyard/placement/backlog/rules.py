"""Tests that a line must pass to be bound. If a subtree's least needs fail, all of its lines do."""

from tallyard.compiling import Table, helper, routine
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables


@helper
def need(t: Tables, line: int, side: int, column: int) -> float:
    return t.lines[line, at.NEED + side + column * at.LINE_STRIDE]


@helper
def total(t: Tables, line: int, side: int, column: int) -> float:
    return t.lines[line, at.TOTAL + side + column * at.LINE_STRIDE]


@helper
def priority(lines: Table, line: int, side: int) -> float:
    return lines[int(lines[line, at.BEST + at.FIRST]) if side else line, at.PRIORITY]


@helper
def domain_end(t: Tables, label: int, start: int) -> int:
    while t.domains[label, start] >= 0:
        start += 1
    return start


@helper
def copies(t: Tables, line: int, side: int, slot: int, field: int) -> float:
    """How many members fit in that field of the node."""
    most = 1.0 if int(t.lines[line, at.FLAGS]) & at.APART else at.INF
    for column in range(len(t.columns)):
        room, wanted = t.nodes[slot, field + column * at.NODE_STRIDE], need(t, line, side, column)
        if wanted > room:
            return 0.0
        if wanted:
            most = min(most, room / wanted)
    return float(int(min(most, 1e9)))


@helper
def unreserved(t: Tables, line: int, slot: int) -> int:
    """1 if the line may not use the node's reservations: the offset of the cells without them."""
    is_own = t.classes[int(t.lines[line, at.CLASS]), slot] & at.OWN
    return 1 if int(t.lines[line, at.FLAGS]) & at.FIRM and not is_own else 0


@helper
def closes(t: Tables, line: int, slot: int) -> float:
    """When the first window begins that would keep the line off the node."""
    is_welcome = t.classes[int(t.lines[line, at.CLASS]), slot] & at.WELCOME
    is_firm = int(t.lines[line, at.FLAGS]) & at.FIRM
    return t.nodes[slot, at.CLOSES_FIRM if is_firm and not is_welcome else at.CLOSES]


@helper
def _passes_plan(t: Tables, line: int, side: int, table: Table, row: int, plan: int) -> bool:
    lines, owner = t.lines, table[row, plan + at.PLAN_ARRIVAL]
    if owner == 0 or (int(lines[line, at.FLAGS]) & at.PLANNED and lines[line, at.ARRIVAL] <= owner):
        return True
    if t.pool[at.NOW] + lines[line, at.EXPECTED + side] <= table[row, plan + at.PLAN_START]:
        return True
    is_higher = priority(lines, line, side) > table[row, plan + at.PLAN_PRIORITY]
    return is_higher and lines[line, at.PARTY] == table[row, plan + at.PLAN_PARTY]


@routine
def _quota(t: Tables, line: int, side: int) -> int:
    parties, role, found = t.parties, int(t.lines[line, at.PARTY]) - 1, 0
    for column in range(len(t.columns)):
        amount, cell = total(t, line, side, column), column * at.PARTY_STRIDE
        level, covered = role, 0.0
        while amount and level >= 0:
            if amount > parties[level, at.ROOM + cell]:
                found |= at.OVER_LIMIT
            most = covered + max(parties[level, at.SLACK + cell], 0.0)
            if parties[level, at.BELOW + cell] > covered and amount > most:
                found |= at.SHORT
            if amount > parties[level, at.ROOM_BESIDE + cell] and not _passes_plan(
                t, line, side, parties, level, at.PARTY_PLAN
            ):
                found |= at.BEHIND_PLAN
            covered += parties[level, at.SPARE + cell]
            level = int(parties[level, at.PARENT])
        t.columns[column, at.COVERED] = covered
    flags = int(t.lines[line, at.FLAGS])
    level = role if parties[role, at.IS_GUARDED] and flags & at.MAY_BE_FIRM else 0
    while level > 0 and not found & at.SHORT:
        named, within = flags & at.UNSURE != 0, True
        for column in range(len(t.columns)):
            amount = total(t, line, side, column)
            if amount and parties[level, at.GUARANTEE + column * at.PARTY_STRIDE] >= 0:
                named, within = True, within and amount <= t.columns[column, at.COVERED]
        if named and within:
            found |= at.INSIDE
        level = int(parties[level, at.PARENT])
    return found


@helper
def quota_of(t: Tables, line: int, side: int) -> int:
    """A hold counts in its role's use already, so quota cannot be judged for its claim."""
    if int(t.lines[line, at.FLAGS]) & at.HOLDING:
        return at.INSIDE
    return _quota(t, line, side) if t.pool[at.HAS_QUOTA] else 0


@helper
def needs_reservation(flags: int, quota: int) -> bool:
    """Whether quota lets the line be bound only in a reservation of its own."""
    if flags & at.FIRM and quota & at.SHORT:
        return True
    return not quota & at.INSIDE and (flags & at.NEEDS_COVER or quota & at.BEHIND_PLAN) != 0


@helper
def is_inside_reservation(t: Tables, line: int, side: int, slot: int) -> bool:
    is_own = t.classes[int(t.lines[line, at.CLASS]), slot] & at.OWN
    return is_own != 0 and copies(t, line, side, slot, at.RESERVED_LEFT) > 0


@routine
def allowed_copies(t: Tables, line: int, side: int, slot: int, quota: int) -> float:
    """How many members windows, guarantees and plans allow on a node that admits the line."""
    lines, pool = t.lines, t.pool
    flags = int(lines[line, at.FLAGS])
    if pool[at.NOW] + lines[line, at.HARD + side] > closes(t, line, slot):
        return 0.0
    if flags & at.MAY_BE_FIRM and t.classes[int(lines[line, at.CLASS]), slot] & at.OWN:
        return at.INF
    allowed = 0.0 if needs_reservation(flags, quota) else at.INF
    if pool[at.KINDS] and flags & at.FIRM and not flags & at.HOLDING:
        row = int(lines[line, at.GROUP] * pool[at.KINDS] + t.nodes[slot, at.KIND])
        for column in range(len(t.columns)):
            most = t.columns[column, at.COVERED] + t.headroom[row, column]
            if need(t, line, side, column) > most:
                allowed = 0.0
    could_change = not allowed
    is_free = quota & at.INSIDE != 0 or _passes_plan(t, line, side, t.nodes, slot, at.NODE_PLAN)
    if allowed and not is_free:
        allowed = copies(t, line, side, slot, at.BESIDE)
        could_change = quota & at.SHORT != 0 and flags & at.MAY_BE_FIRM != 0
    if could_change:
        pool[at.DOUBT] = min(pool[at.DOUBT], t.nodes[slot, at.GROWN] - 1)
    return allowed


@helper
def _copies_now(t: Tables, line: int, side: int, slot: int, quota: int) -> float:
    if t.classes[int(t.lines[line, at.CLASS]), slot] & (at.ADMITTED | at.REFUSED) != at.ADMITTED:
        return 0.0
    if not copies(t, line, side, slot, at.FITS + unreserved(t, line, slot)):
        return 0.0
    return min(copies(t, line, side, slot, at.FREE), allowed_copies(t, line, side, slot, quota))


@routine
def _fills_a_domain(t: Tables, line: int, side: int, quota: int) -> bool:
    label, place, found = int(t.lines[line, at.DOMAIN]), 0, 0.0
    while t.domains[label, place] >= 0:
        found += _copies_now(t, line, side, t.domains[label, place], quota)
        if found >= t.lines[line, at.COUNT]:
            return True
        place += 1
        if t.domains[label, place] < 0:
            place, found = place + 1, 0.0
    return False


@helper
def _woken(t: Tables, line: int) -> float:
    """When the line last may have gained the right to pass plans."""
    woken, level = t.pool[at.WOKEN], int(t.lines[line, at.PARTY]) - 1
    while level > 0 and t.parties[level, at.IS_GUARDED]:
        woken = max(woken, t.parties[level, at.PARTY_WOKEN])
        level = int(t.parties[level, at.PARENT])
    return woken


@helper
def could_bind(t: Tables, line: int, side: int, only_entitled: bool) -> bool:
    """Looks only at the nodes that have changed since the line last fitted none."""
    pool, flags = t.pool, int(t.lines[line, at.FLAGS])
    clock, stamp = int(pool[at.CLOCK]), int(t.lines[line, at.STAMP + side])
    if stamp == clock:
        return False
    quota = quota_of(t, line, side)
    by_reservation = only_entitled and not quota & at.INSIDE
    if quota & at.OVER_LIMIT:
        return False
    if not flags & at.HAS_RESERVATION and (by_reservation or needs_reservation(flags, quota)):
        return False
    if stamp < _woken(t, line):
        stamp = 0
    pool[at.DOUBT], slots = clock, int(pool[at.SLOTS])
    by_log = stamp > 0 and clock - stamp < slots
    for number in range(clock - stamp if by_log else slots):
        slot = t.words[(clock - number) & int(pool[at.LOG_SIZE]) - 1] if by_log else number
        if t.nodes[slot, at.GROWN] > stamp and _copies_now(t, line, side, slot, quota):
            if by_reservation and not is_inside_reservation(t, line, side, slot):
                continue
            pool[at.MATCHED] = slot
            is_single = t.lines[line, at.COUNT] == 1 and t.lines[line, at.DOMAIN] == 0
            # The room that is held for a gang is not among what is free, so it cannot be counted.
            if is_single or flags & at.HOLDING or _fills_a_domain(t, line, side, quota):
                return True
            break
    if not by_reservation:
        t.lines[line, at.STAMP + side] = max(stamp, pool[at.DOUBT])
    return False
