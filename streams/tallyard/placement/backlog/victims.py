"""Whether a line could start by revoking, and the victims that cost least."""

from tallyard.compiling import helper, kernel, routine, section
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog import rules
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.pricing import ANY_ANSWER, AS_OWNER, NONE, begin_node, gather, price
from tallyard.placement.backlog.rights import find_rivals, lose, lost, may_revoke, prepare
from tallyard.placement.backlog.shortlist import (
    first_entry,
    has_enough_lent,
    is_within_reach,
    shortlist,
)


@routine
def _most_seats(t: Tables, line: int, side: int, slot: int, quota: int, as_owner: bool) -> float:
    """What the rules allow on a node that has enough to revoke."""
    if not has_enough_lent(t, line, side, slot, as_owner):
        return 0.0
    if as_owner and not quota & at.INSIDE and not rules.is_inside_reservation(t, line, side, slot):
        return 0.0
    empty = rules.copies(t, line, side, slot, at.EMPTY + rules.unreserved(t, line, slot))
    return min(empty, rules.allowed_copies(t, line, side, slot, quota))


@section
def _could_seat(t: Tables, line: int, side: int, slot: int, quota: int, as_owner: bool) -> float:
    """How many members, were every victim taken that the line has a right to by itself."""
    if not as_owner and not is_within_reach(t, line, side, slot):
        return 0.0
    most = _most_seats(t, line, side, slot, quota, as_owner)
    if not most:
        return most
    if t.lines[line, at.COUNT] == 1:
        return 1.0 if price(t, line, side, slot, ANY_ANSWER | AS_OWNER * as_owner) != NONE else 0.0
    count = gather(t, line, side, slot, as_owner)
    for column in range(len(t.columns)):
        wanted = rules.need(t, line, side, column)
        if wanted:
            free = wanted - t.columns[column, at.LACK]
            for pick in range(count):
                free += t.picks[pick, at.FREES + column * at.PICK_STRIDE]
            most = min(most, float(int(max(free, 0.0) / wanted)))
    return most


@helper
def _write(t: Tables, word: int) -> None:
    t.words[int(t.pool[at.OUT_AT] + t.pool[at.OUT])] = word
    t.pool[at.OUT] += 1


@routine
def _revoke(t: Tables, victim: int) -> None:
    running, pool = t.running, t.pool
    lose(t, victim, 1)
    running[victim, at.RUN_TRY] = pool[at.TRY]
    pool[at.TOTAL_LEVEL] = max(pool[at.TOTAL_LEVEL], running[victim, at.RUN_PRIORITY])
    pool[at.TOTAL_COST] += running[victim, at.WORK]
    is_gang = running[victim, at.GANG] == victim
    row = int(running[victim, at.NEXT_MEMBER]) if is_gang else victim
    while row:
        slot = int(running[row, at.RUN_SLOT])
        begin_node(t, slot)
        t.nodes[slot, at.IS_STALE] = 1
        for column in range(len(t.columns)):
            t.nodes[slot, at.EXTRA + column * at.NODE_STRIDE] += running[row, at.AMOUNT + column]
        _write(t, row)
        row = int(running[row, at.NEXT_MEMBER]) if is_gang else 0


@section
def _cheapest_under(t: Tables, line: int, level: int, as_owner: bool) -> int:
    """Of the victims in that role that have some of what is lacking."""
    running, best, best_rate = t.running, 0, 0.0
    for slot in range(int(t.pool[at.SLOTS])):
        first = int(t.nodes[slot, at.FIRST_RUN])
        for row in range(first, first + int(t.nodes[slot, at.RUNS])):
            victim, party, value = (
                int(running[row, at.VICTIM]),
                int(running[row, at.RUN_PARTY]),
                0.0,
            )
            while party > level:
                party = int(t.parties[party, at.PARENT])
            if party != level or not may_revoke(t, line, 0, victim, as_owner):
                continue
            for column in range(len(t.columns)):
                lack = t.columns[column, at.LACK]
                if lack > 0:
                    value += min(running[victim, at.AMOUNT + column] / lack, 1.0)
            rate = running[victim, at.WORK] / value
            higher = running[victim, at.RUN_PRIORITY] - running[best, at.RUN_PRIORITY]
            older = running[best, at.SEQ] - running[victim, at.SEQ]
            if value and (not best or (higher or rate - best_rate or older) < 0):
                best, best_rate = victim, rate
    return best


@section
def _meet_limits(t: Tables, line: int, as_owner: bool) -> bool:
    level = int(t.lines[line, at.PARTY]) - 1
    while level > 0:
        lacks = False
        for column in range(len(t.columns)):
            amount = rules.total(t, line, 0, column)
            room = t.parties[level, at.ROOM_LATER + column * at.PARTY_STRIDE]
            t.columns[column, at.LACK] = amount - room - lost(t, level, column) if amount else 0.0
            lacks = lacks or t.columns[column, at.LACK] > 0
        if not lacks:
            level = int(t.parties[level, at.PARENT])
            continue
        victim = _cheapest_under(t, line, level, as_owner)
        if not victim:
            return False
        _revoke(t, victim)
    return True


@routine
def _reprice(t: Tables, line: int, slot: int, quota: int, as_owner: bool) -> int:
    begin_node(t, slot)
    t.nodes[slot, at.IS_STALE], t.nodes[slot, at.LEVEL] = 0, at.INF
    if _most_seats(t, line, 0, slot, quota, as_owner) > t.nodes[slot, at.SEATS]:
        return price(t, line, 0, slot, AS_OWNER * as_owner)
    return NONE


@helper
def _is_cheaper(t: Tables, slot: int, other: int) -> bool:
    if t.nodes[slot, at.LEVEL] != t.nodes[other, at.LEVEL]:
        return t.nodes[slot, at.LEVEL] < t.nodes[other, at.LEVEL]
    if t.nodes[slot, at.COST] != t.nodes[other, at.COST]:
        return t.nodes[slot, at.COST] < t.nodes[other, at.COST]
    return t.nodes[slot, at.NEWEST] > t.nodes[other, at.NEWEST]


@routine
def _clear_domain(t: Tables, line: int, quota: int, as_owner: bool, start: int, end: int) -> bool:
    """Seats the members one by one, each where it costs least. It writes the rows of the victims
    for limits, -1, and then for each member its victims' rows and -2 less its slot."""
    nodes, pool, label = t.nodes, t.pool, int(t.lines[line, at.DOMAIN])
    pool[at.TRY] += 1
    pool[at.IS_SURE] = 0  # the victims' ages count, so it may succeed later with no other change
    pool[at.OUT], pool[at.TOTAL_LEVEL], pool[at.TOTAL_COST] = 0, -at.INF, 0
    if not _meet_limits(t, line, as_owner):
        return False
    _write(t, -1)
    for place in range(start, end):
        nodes[t.domains[label, place], at.IS_STALE] = 1
    left = int(t.lines[line, at.COUNT])
    while left:
        best = t.domains[label, start]
        for place in range(start, end):
            slot = t.domains[label, place]
            if nodes[slot, at.IS_STALE]:
                _reprice(t, line, slot, quota, as_owner)
            if _is_cheaper(t, slot, best):
                best = slot
        level, cost = nodes[best, at.LEVEL], nodes[best, at.COST]
        if level == at.INF:
            return False
        # Victims elsewhere may have used up what their role can lose.
        count = _reprice(t, line, best, quota, as_owner)
        if nodes[best, at.LEVEL] == level and nodes[best, at.COST] <= cost * at.ROUNDING:
            for pick in range(count):
                if t.picks[pick, at.IS_BEST]:
                    _revoke(t, int(t.picks[pick, at.PICK]))
            for column in range(len(t.columns)):
                nodes[best, at.EXTRA + column * at.NODE_STRIDE] -= rules.need(t, line, 0, column)
            nodes[best, at.SEATS] += 1
            nodes[best, at.IS_STALE], left = 1, left - 1
            _write(t, -2 - best)
    return True


@section
def _seats_in(
    t: Tables, line: int, side: int, quota: int, as_owner: bool, first: int, last: int
) -> float:
    """On these entries of the shortlist. A node that a subtree rules out is spared to its lines."""
    words, lines, seats = t.words, t.lines, 0.0
    for entry in range(first, last, at.ENTRY_SIZE):
        above = words[entry + at.NO_USE_BELOW]
        if not above or lines[above, at.LINE_ASK] != t.pool[at.ASK]:
            found = _could_seat(t, line, side, words[entry + at.LISTED_SLOT], quota, as_owner)
            if side and not found:
                words[entry + at.NO_USE_BELOW] = line
            seats += found
            if seats >= lines[line, at.COUNT]:
                break
    return seats


@section
def _try_domains(t: Tables, line: int, side: int, quota: int, as_owner: bool, best: bool) -> bool:
    """With `best`, the cheapest domain's victims are left written."""
    pool, label = t.pool, int(t.lines[line, at.DOMAIN])
    is_sure = side != 0 or (t.lines[line, at.COUNT] == 1 and not quota & at.OVER_LIMIT and not best)
    found_start, found_end, level, cost = 0, 0, at.INF, at.INF
    above = line
    while above:
        t.lines[above, at.LINE_ASK], above = pool[at.ASK], int(t.lines[above, at.UP])
    entry = first_entry(t, as_owner)
    stop = entry + int(pool[at.SHORTLISTED + as_owner]) * at.ENTRY_SIZE
    while entry < stop:
        first, start, end = entry, t.words[entry + at.DOMAIN_START], t.words[entry + at.DOMAIN_END]
        while entry < stop and t.words[entry + at.DOMAIN_START] == start:
            entry += at.ENTRY_SIZE
        pool[at.TRY] += 1
        seats = _seats_in(t, line, side, quota, as_owner, first, entry)
        if seats >= t.lines[line, at.COUNT] and (
            is_sure or _clear_domain(t, line, quota, as_owner, start, end)
        ):
            if not best or (not found_end and t.domains[label, end + 1] < 0):
                return True
            is_level = pool[at.TOTAL_LEVEL] == level
            if pool[at.TOTAL_LEVEL] < level or (is_level and pool[at.TOTAL_COST] < cost):
                found_start, found_end = start, end
                level, cost = pool[at.TOTAL_LEVEL], pool[at.TOTAL_COST]
    return found_end != 0 and _clear_domain(t, line, quota, as_owner, found_start, found_end)


@routine
def _could_as(t: Tables, line: int, side: int, quota: int, as_owner: bool, best: bool) -> bool:
    flags = int(t.lines[line, at.FLAGS])
    has_own = flags & at.HAS_RESERVATION and flags & at.MAY_BE_FIRM
    if flags & (at.HOLDING | at.PEACEFUL) or (as_owner and not has_own and not quota & at.INSIDE):
        return False
    if not has_own and rules.needs_reservation(flags, quota):
        return False
    listed = at.SHORTLISTED + as_owner
    if not t.pool[listed] or not find_rivals(t, line, side, as_owner):
        return False
    if t.pool[listed] < 0:  # one list serves the whole lane
        root = int(t.pool[at.LANE_ROOT])
        is_root = line == root and side == (root != 0)
        if not is_root:
            find_rivals(t, root, at.SUBTREE, as_owner)
        t.pool[listed] = shortlist(t, root, int(root != 0), as_owner)
        if not is_root:
            find_rivals(t, line, side, as_owner)
    return t.pool[listed] > 0 and _try_domains(t, line, side, quota, as_owner, best)


@helper
def begin_lane(t: Tables, root: int) -> None:
    t.pool[at.LANE_ROOT], t.pool[at.SHORTLISTED], t.pool[at.SHORTLISTED + 1] = root, -1, -1


@section
def could_revoke(t: Tables, line: int, side: int) -> bool:
    quota = rules.quota_of(t, line, side)
    for as_peer in range(0 if t.pool[at.HAS_QUOTA] else 1, 2):
        if _could_as(t, line, side, quota, not as_peer, False):
            return True
    return False


@kernel
def choose_victims(t: Tables, as_owner: bool) -> bool:
    """For the question in line 0."""
    if not t.pool[at.IS_PREPARED]:
        prepare(t)
    begin_lane(t, 0)
    return _could_as(t, 0, 0, rules.quota_of(t, 0, 0), as_owner, True)


@kernel
def price_nodes(t: Tables, as_owner: bool) -> None:
    """Each node's price for one member of the question in line 0, after `choose_victims`."""
    quota = rules.quota_of(t, 0, 0)
    find_rivals(t, 0, 0, as_owner)
    t.pool[at.TRY] += 1
    for slot in range(int(t.pool[at.SLOTS])):
        _reprice(t, 0, slot, quota, as_owner)
