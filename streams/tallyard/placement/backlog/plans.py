"""The search over time: where and when running claims are expected to leave enough room."""

from tallyard.compiling import helper, kernel, routine
from tallyard.ledger.run_times import LEAST_STEP_MS
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog import rules
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.sorting import sort_rows


@helper
def _set_end(t: Tables, row: int) -> None:
    """As `run_times.expected_end`."""
    now, last = t.pool[at.NOW], t.running[row, at.LAST_END]
    since, step = t.running[row, at.BOUND_AT], t.running[row, at.GUESS]
    if last <= now:
        since, step, last = last, float(LEAST_STEP_MS), at.INF
    is_overdue = since + step <= now
    while is_overdue and step <= 2 * (now - since):
        step *= 2
    end = min(since + step, last)
    t.running[row, at.END] = end if end < at.INF else at.NEVER + now - t.running[row, at.BOUND_AT]


@helper
def _lacks(t: Tables) -> bool:
    found = False
    for column in range(len(t.columns)):
        found = found or t.columns[column, at.LACK] > 0
    return found


@routine
def _when_met(t: Tables, count: int) -> float:
    """When enough of the listed rows will have ended to make up the LACK."""
    start, time = int(t.pool[at.ORDER_AT]), t.pool[at.NOW]
    if _lacks(t):
        sort_rows(t.words, start, count, t.running, at.END, at.SEQ)
    for place in range(start, start + count):
        if not _lacks(t):
            break
        row = t.words[place]
        time = t.running[row, at.END]
        for column in range(len(t.columns)):
            t.columns[column, at.LACK] -= t.running[row, at.AMOUNT + column]
    return 2 * at.NEVER if _lacks(t) else time


@routine
def _time_next_seat(t: Tables, slot: int) -> None:
    """Sets COST to when the node will have room for one more member, and LEVEL to break ties."""
    nodes, seats = t.nodes, t.nodes[slot, at.SEATS] + 1
    owner = nodes[slot, at.NODE_PLAN + at.PLAN_ARRIVAL]
    nodes[slot, at.COST] = at.INF
    if not t.classes[int(t.lines[0, at.CLASS]), slot] & at.ADMITTED:
        return
    if owner and owner != t.lines[0, at.ARRIVAL]:
        return
    if rules.copies(t, 0, 0, slot, at.EMPTY + rules.unreserved(t, 0, slot)) < seats:
        return
    start, first, count = int(t.pool[at.ORDER_AT]), int(nodes[slot, at.FIRST_RUN]), 0
    shortfall = 0.0
    for column in range(len(t.columns)):
        wanted = seats * rules.need(t, 0, 0, column)
        lack = wanted - nodes[slot, at.FUTURE + column * at.NODE_STRIDE] if wanted else 0.0
        t.columns[column, at.LACK] = lack
        shortfall = max(shortfall, lack / wanted if wanted else 0.0)
    for row in range(first, first + int(nodes[slot, at.RUNS])):
        _set_end(t, row)
        t.words[start + count], count = row, count + 1
        for column in range(len(t.columns) if t.running[row, at.STATE] == at.LEAVING else 0):
            if rules.need(t, 0, 0, column):
                t.columns[column, at.LACK] += t.running[row, at.AMOUNT + column]
    time = _when_met(t, count)
    begins = time if time < at.NEVER else t.pool[at.NOW]
    if begins + t.lines[0, at.HARD] <= rules.closes(t, 0, slot):
        nodes[slot, at.COST], nodes[slot, at.LEVEL] = time, -1.0 if owner else shortfall


@routine
def _fill_domain(t: Tables, start: int, end: int) -> float:
    nodes, label, time = t.nodes, int(t.lines[0, at.DOMAIN]), at.INF
    for place in range(start, end):
        nodes[t.domains[label, place], at.SEATS] = 0
        _time_next_seat(t, t.domains[label, place])
    for member in range(int(t.lines[0, at.COUNT])):
        best = t.domains[label, start]
        for place in range(start + 1, end):
            slot = t.domains[label, place]
            later = nodes[slot, at.COST] - nodes[best, at.COST]
            if later < 0 or (later == 0 and nodes[slot, at.LEVEL] < nodes[best, at.LEVEL]):
                best = slot
        time = nodes[best, at.COST]
        if time == at.INF:
            break
        t.words[int(t.pool[at.OUT_AT]) + member] = best
        nodes[best, at.SEATS] += 1
        _time_next_seat(t, best)
    return time


@kernel
def earliest_start(t: Tables) -> float:
    """Of the question in line 0. It writes a slot for each member."""
    label, start, found_start, found_end, earliest = int(t.lines[0, at.DOMAIN]), 0, 0, 0, at.INF
    while t.domains[label, start] >= 0:
        end, is_home = rules.domain_end(t, label, start), False
        for place in range(start, end):
            owner = t.nodes[t.domains[label, place], at.NODE_PLAN + at.PLAN_ARRIVAL]
            is_home |= owner == t.lines[0, at.ARRIVAL]
        time = _fill_domain(t, start, end)
        if start == 0 and t.domains[label, end + 1] < 0:
            return time
        if time < earliest or (time == earliest and is_home):
            found_start, found_end, earliest = start, end, time
        start = end + 1
    return _fill_domain(t, found_start, found_end) if earliest < at.INF else earliest


@kernel
def time_nodes(t: Tables) -> None:
    """Sets each node's COST to when it will have room for one member of the question in line 0."""
    for slot in range(int(t.pool[at.SLOTS])):
        t.nodes[slot, at.SEATS] = 0
        _time_next_seat(t, slot)


@kernel
def time_limit(t: Tables, level: int, until: float) -> float:
    """When the question in line 0 will be within that role's limit. Sets each column's BUDGET to
    what will have ended there by then, or by `until` if that is later."""
    start, count = int(t.pool[at.ORDER_AT]), 0
    for slot in range(int(t.pool[at.SLOTS])):
        first = int(t.nodes[slot, at.FIRST_RUN])
        for row in range(first, first + int(t.nodes[slot, at.RUNS])):
            party = int(t.running[row, at.RUN_PARTY])
            while party > level:
                party = int(t.parties[party, at.PARENT])
            if party == level:
                _set_end(t, row)
                t.words[start + count], count = row, count + 1
    for column in range(len(t.columns)):
        amount = rules.total(t, 0, 0, column)
        room = t.parties[level, at.ROOM + column * at.PARTY_STRIDE]
        t.columns[column, at.LACK], t.columns[column, at.BUDGET] = amount and amount - room, 0
    time = _when_met(t, count)
    for place in range(start, start + count):
        if t.running[t.words[place], at.END] <= max(time, until):
            for column in range(len(t.columns)):
                t.columns[column, at.BUDGET] += t.running[t.words[place], at.AMOUNT + column]
    return time


@routine
def could_ever_run(t: Tables, line: int, side: int) -> bool:
    """Were the undrained nodes empty."""
    lines, epoch = t.lines, t.pool[at.SHAPE_EPOCH]
    if abs(lines[line, at.VERDICT + side]) == epoch:
        return lines[line, at.VERDICT + side] > 0
    lines[line, at.VERDICT + side], level = -epoch, int(lines[line, at.PARTY]) - 1
    while level > 0:
        for column in range(len(t.columns)):
            if (
                rules.total(t, line, side, column)
                > t.parties[level, at.LIMIT + column * at.PARTY_STRIDE]
            ):
                return False
        level = int(t.parties[level, at.PARENT])
    label, place, found = int(lines[line, at.DOMAIN]), 0, 0.0
    while t.domains[label, place] >= 0:
        slot = t.domains[label, place]
        if t.classes[int(lines[line, at.CLASS]), slot] & at.ADMITTED:
            found += rules.copies(t, line, side, slot, at.EMPTY + rules.unreserved(t, line, slot))
        if found >= lines[line, at.COUNT]:
            lines[line, at.VERDICT + side] = epoch
            return True
        place += 1
        if t.domains[label, place] < 0:
            place, found = place + 1, 0.0
    return False


@kernel
def could_start(t: Tables) -> bool:
    """Whether the question in line 0 could ever run."""
    return not int(t.lines[0, at.FLAGS]) & at.NOWHERE and could_ever_run(t, 0, 0)


@routine
def wants_own_plan(t: Tables, line: int) -> bool:
    """Whether no plan competes yet for what the line waits for: its nodes, or its limit."""
    quota, level = rules.quota_of(t, line, 0), int(t.lines[line, at.PARTY]) - 1
    if quota & at.OVER_LIMIT:
        while level > 0:
            if t.parties[level, at.PARTY_PLAN + at.PLAN_ARRIVAL]:
                return False
            level = int(t.parties[level, at.PARENT])
        return True
    if rules.needs_reservation(int(t.lines[line, at.FLAGS]), quota):
        return False
    for slot in range(int(t.pool[at.SLOTS])):
        if (
            t.nodes[slot, at.IS_COVERED]
            and t.classes[int(t.lines[line, at.CLASS]), slot] & at.ADMITTED
        ):
            return False
    return True
