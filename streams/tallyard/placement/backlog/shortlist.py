"""The nodes on which any line of a lane could start by revoking. One list serves them all."""

from tallyard.compiling import helper, routine, section
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.rights import may_revoke
from tallyard.placement.backlog.rules import domain_end, need


@helper
def has_enough_lent(t: Tables, line: int, side: int, slot: int, as_owner: bool) -> bool:
    """Whether the node admits the line, and would hold it were every borrower gone. Where none
    is a rival, they all stay."""
    may_take = as_owner | (int(t.nodes[slot, at.LENDERS]) & int(t.pool[at.RIVALS]) != 0)
    for column in range(len(t.columns)):
        cell, wanted = column * at.NODE_STRIDE, need(t, line, side, column)
        most = t.nodes[slot, at.FUTURE + cell] + t.nodes[slot, at.YIELD + cell] * may_take
        if wanted and wanted > most:
            return False
    return t.classes[int(t.lines[line, at.CLASS]), slot] & at.ADMITTED != 0


@helper
def is_within_reach(t: Tables, line: int, side: int, slot: int) -> bool:
    for column in range(len(t.columns)):
        wanted = need(t, line, side, column)
        if wanted and wanted > t.nodes[slot, at.REACH + column * at.NODE_STRIDE]:
            return False
    return True


@section
def _sum_reach(t: Tables, line: int, side: int, slot: int) -> None:
    """A single claim can use the free part of a shared device only if a sharer goes."""
    nodes, running, is_single = t.nodes, t.running, t.lines[line, at.COUNT] == 1
    for column in range(len(t.columns)):
        cell, wanted = column * at.NODE_STRIDE, need(t, line, side, column)
        free = nodes[slot, at.FUTURE + cell] - nodes[slot, at.FRAGMENTS + cell] * is_single
        nodes[slot, at.REACH + cell] = free
        t.columns[column, at.LACK] = wanted - free if wanted else 0.0
    first = int(nodes[slot, at.FIRST_RUN])
    for row in range(first, first + int(nodes[slot, at.RUNS])):
        if may_revoke(t, line, side, int(running[row, at.VICTIM]), False):
            for column in range(len(t.columns)):
                nodes[slot, at.REACH + column * at.NODE_STRIDE] += running[row, at.AMOUNT + column]
            if is_single and running[row, at.NEXT_SHARER]:
                cell = at.REACH + int(running[row, at.SHARED_COLUMN]) * at.NODE_STRIDE
                nodes[slot, cell] += max(running[row, at.SHARED_FREE], 0.0)


@helper
def first_entry(t: Tables, as_owner: bool) -> int:
    return int(t.pool[at.SHORTLISTS_AT] + as_owner * t.pool[at.LOG_SIZE] * at.ENTRY_SIZE)


@routine
def shortlist(t: Tables, line: int, side: int, as_owner: bool) -> int:
    """Lists by domain the nodes on which the rivals just found have enough, and counts them."""
    words, label, start, count = t.words, int(t.lines[line, at.DOMAIN]), 0, 0
    t.pool[at.TRY] += 1
    while t.domains[label, start] >= 0:
        end = domain_end(t, label, start)
        for place in range(start, end):
            slot = t.domains[label, place]
            is_listed = has_enough_lent(t, line, side, slot, as_owner)
            if is_listed and not as_owner:
                _sum_reach(t, line, side, slot)
                is_listed = is_within_reach(t, line, side, slot)
            if is_listed:
                entry, count = first_entry(t, as_owner) + count * at.ENTRY_SIZE, count + 1
                words[entry + at.LISTED_SLOT], words[entry + at.NO_USE_BELOW] = slot, 0
                words[entry + at.DOMAIN_START], words[entry + at.DOMAIN_END] = start, end
        start = end + 1
    return count
