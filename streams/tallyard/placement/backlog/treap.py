"""A lane's lines in a treap by size. Each knows its subtree's least needs and first lines."""

from tallyard.compiling import Table, helper, kernel, routine
from tallyard.placement.backlog import layout as at


@helper
def comes_before(lines: Table, first: int, second: int, order: int) -> bool:
    if order == at.OLDEST:
        if lines[first, at.SINCE] != lines[second, at.SINCE]:
            return lines[first, at.SINCE] < lines[second, at.SINCE]
    elif lines[first, at.PRIORITY] != lines[second, at.PRIORITY]:
        return lines[first, at.PRIORITY] > lines[second, at.PRIORITY]
    elif order == at.SHORTEST and lines[first, at.EXPECTED] != lines[second, at.EXPECTED]:
        return lines[first, at.EXPECTED] < lines[second, at.EXPECTED]
    return lines[first, at.ARRIVAL] < lines[second, at.ARRIVAL]


@helper
def pass_stamp_down(lines: Table, line: int) -> None:
    stamp = lines[line, at.STAMP + at.SUBTREE]
    lines[line, at.STAMP] = max(lines[line, at.STAMP], stamp)
    for side in range(2):
        child = int(lines[line, side])
        if child:
            lines[child, at.STAMP + at.SUBTREE] = max(lines[child, at.STAMP + at.SUBTREE], stamp)


@routine
def _sum_up(lines: Table, line: int) -> None:
    lines[line, at.STAMP + at.SUBTREE] = lines[line, at.STAMP]
    lines[line, at.VERDICT + at.SUBTREE] = 0
    for cell in range(at.EXPECTED, lines.shape[1], 2):
        lines[line, cell + 1] = lines[line, cell]
    for order in range(3):
        lines[line, at.BEST + order] = line
    for side in range(2):
        child = int(lines[line, side])
        if child:
            least = at.STAMP + at.SUBTREE
            lines[line, least] = min(lines[line, least], lines[child, least])
            for cell in range(at.EXPECTED + 1, lines.shape[1], 2):
                lines[line, cell] = min(lines[line, cell], lines[child, cell])
            for order in range(3):
                theirs = int(lines[child, at.BEST + order])
                if comes_before(lines, theirs, int(lines[line, at.BEST + order]), order):
                    lines[line, at.BEST + order] = theirs


@routine
def _sum_up_to_root(lines: Table, line: int) -> None:
    while lines[line, at.UP]:
        _sum_up(lines, line)
        line = int(lines[line, at.UP])


@routine
def _rotate_up(lines: Table, line: int) -> None:
    parent = int(lines[line, at.UP])
    above = int(lines[parent, at.UP])
    side = at.LEFT if lines[parent, at.LEFT] == line else at.RIGHT
    inner = int(lines[line, 1 - side])
    lines[parent, side], lines[line, 1 - side] = inner, parent
    if inner:
        lines[inner, at.UP] = parent
    lines[above, at.LEFT if lines[above, at.LEFT] == parent else at.RIGHT] = line
    lines[parent, at.UP], lines[line, at.UP] = line, above
    _sum_up(lines, parent)


@kernel
def insert(lines: Table, lane: int, line: int) -> None:
    parent, side = lane, at.ROOT
    while lines[parent, side]:
        below = int(lines[parent, side])
        pass_stamp_down(lines, below)
        cell = at.NEED
        while cell + at.LINE_STRIDE < lines.shape[1] and lines[line, cell] == lines[below, cell]:
            cell += at.LINE_STRIDE
        parent, side = below, at.LEFT if lines[line, cell] < lines[below, cell] else at.RIGHT
    lines[parent, side], lines[line, at.UP] = line, parent
    while lines[line, at.UP] != lane and lines[line, at.HEAP] > lines[parent, at.HEAP]:
        _rotate_up(lines, line)
        parent = int(lines[line, at.UP])
    _sum_up_to_root(lines, line)


@kernel
def remove(lines: Table, line: int) -> None:
    while lines[line, at.LEFT] or lines[line, at.RIGHT]:
        left, right = int(lines[line, at.LEFT]), int(lines[line, at.RIGHT])
        is_left = left != 0 and (right == 0 or lines[left, at.HEAP] > lines[right, at.HEAP])
        _rotate_up(lines, left if is_left else right)
    parent = int(lines[line, at.UP])
    lines[parent, at.LEFT if lines[parent, at.LEFT] == line else at.RIGHT] = 0
    _sum_up_to_root(lines, parent)


@kernel
def update(lines: Table, line: int) -> None:
    """After the line's head or stamp has changed."""
    _sum_up_to_root(lines, line)
