"""Victims with a part of a device: parts of different devices do not add up to one."""

from tallyard.compiling import helper, routine
from tallyard.model.quantities import UNIT
from tallyard.placement.backlog import layout as at
from tallyard.placement.backlog.layout import Tables
from tallyard.placement.backlog.rules import need


@helper
def _is_taken(t: Tables, row: int) -> bool:
    pick = int(t.running[row, at.RUN_PICK])
    return pick >= 0 and t.picks[pick, at.IS_TAKEN] != 0


@helper
def _frees(t: Tables, line: int, side: int, row: int, column: int) -> float:
    """A sharer gets its part of the credit for a device that the taken picks make usable."""
    running = t.running
    amount, other = running[row, at.AMOUNT + column], int(running[row, at.NEXT_SHARER])
    if not other or running[row, at.SHARED_COLUMN] != column:
        return amount
    wanted, freed = min(need(t, line, side, column), UNIT), amount
    while other != row:
        freed += running[other, at.AMOUNT + column] * _is_taken(t, other)
        other = int(running[other, at.NEXT_SHARER])
    lack = wanted - running[row, at.SHARED_FREE]
    return wanted * min(amount / lack, 1.0) * at.ROUNDING if freed >= lack > 0 else 0.0


@routine
def credit_sharers(t: Tables, line: int, side: int, slot: int, count: int, level: float) -> None:
    """Sets what each pick up to that priority FREES at most."""
    picks, first = t.picks, int(t.nodes[slot, at.FIRST_RUN])
    for pick in range(count):
        picks[pick, at.IS_TAKEN] = picks[pick, at.PICK_LEVEL] <= level
        for column in range(len(t.columns)):
            picks[pick, at.FREES + column * at.PICK_STRIDE] = 0
    for row in range(first, first + int(t.nodes[slot, at.RUNS])):
        for column in range(len(t.columns) if _is_taken(t, row) else 0):
            cell = at.FREES + column * at.PICK_STRIDE
            picks[int(t.running[row, at.RUN_PICK]), cell] += _frees(t, line, side, row, column)
    for pick in range(count):
        picks[pick, at.IS_TAKEN] = 0


@routine
def frees_enough(t: Tables, line: int, side: int, slot: int) -> bool:
    """Whether the taken picks make up the LACK, in devices that the line could use."""
    first = int(t.nodes[slot, at.FIRST_RUN])
    for column in range(len(t.columns)):
        lack = t.columns[column, at.LACK]
        for row in range(first, first + int(t.nodes[slot, at.RUNS]) if lack > 0 else first):
            if _is_taken(t, row):
                lack -= _frees(t, line, side, row, column)
        if lack > 0:
            return False
    return True
