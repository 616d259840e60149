"""The `fragmentation` policy: how much of a node's free devices later claims will not use."""

from tallyard.model.quantities import UNIT
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.compiling import Words, helper

_MIDDLE = 1 << at.SCORE_BITS - 1
_MOST_CLAIMS = 1 << 30
_FINE = 10


@helper
def field(rows: Words, row: int, which: int) -> int:
    """Where that field of the row starts."""
    return row + at.ROW_HEAD + which * rows[row + at.RESOURCES]


@helper
def _bank_waste(
    rows: Words, row: int, entry: int, outlook: Words, cpu: int, memory: int, taken: int
) -> int:
    """After `taken` has gone where `choose_devices` would put it, with so much else left."""
    part = rows[field(rows, row, at.OUTLOOK) + entry]
    whole = rows[field(rows, row, at.WHOLE) + entry]
    cards = row + rows[field(rows, row, at.CARDS) + entry]
    step = min(cpu >> outlook[part + at.CPU_SHIFT], at.CPU_STEPS - 1)
    unreached = part + at.UNREACHED + outlook[part + at.CPU_LEVEL + step]
    if taken >= UNIT:
        whole, taken = whole - taken // UNIT, 0
    waste = idle = 0
    shared = rows[field(rows, row, at.SHARED) + entry]
    for card in range(shared + 1):
        if card < shared:
            free = rows[cards + card]
        elif taken:
            free, whole = UNIT, whole - 1
        else:
            break
        if free >= taken:
            free, taken = free - taken, 0
        idle += free
        waste += free * outlook[unreached + outlook[part + at.SHARE_LEVEL + free]]
        waste += outlook[part + at.LEFT_OVER + free]
    idle += whole * UNIT
    waste += whole * UNIT * outlook[unreached + outlook[part + at.COUNT_LEVEL + whole]]
    waste += whole * outlook[part + at.WHOLE_LEFT_OVER]
    fed = min(idle, (min(cpu, 1 << 50) << _FINE) // outlook[part + at.CPU_PER_SHARE])
    fed = min(fed, memory // outlook[part + at.MEMORY_PER_SHARE])
    return waste + (idle - fed) * (at.ONE // 2)


@helper
def settle_row(rows: Words, row: int, scarce: int, outlook: Words) -> None:
    """Works out the words that depend on both the row and the outlook."""
    free = field(rows, row, at.FREE)
    cpu, memory = rows[free + at.CPU], rows[free + at.MEMORY]
    waste = idle = 0
    for entry in range(rows[row + at.RESOURCES]):
        cards = rows[field(rows, row, at.CARDS) + entry]
        if not cards:
            continue
        idle += rows[field(rows, row, at.WHOLE) + entry] * UNIT
        for card in range(rows[field(rows, row, at.SHARED) + entry]):
            idle += rows[row + cards + card]
        found = price = 0
        for number in range(outlook[at.PARTS]):
            part = at.OUTLOOK_HEAD + number * at.PART_WORDS
            if outlook[part + at.PART_ID] == rows[field(rows, row, at.ID) + entry]:
                found = part
        rows[field(rows, row, at.OUTLOOK) + entry] = found
        if found:
            waste += _bank_waste(rows, row, entry, outlook, cpu, memory, 0)
            for bit in range(at.MOST_PRICES if scarce else 0):
                price += (scarce >> bit & 1) * outlook[found + at.PRICES + bit]
        rows[field(rows, row, at.PRICE) + entry] = price
    rows[row + at.WASTE], rows[row + at.IDLE] = waste, idle


@helper
def _plain_score(outlook: Words, cpu: int, memory: int) -> int:
    """Where no device is at stake: the tightest fit, in mean claims."""
    cpu_room = min(cpu // outlook[at.MEAN_CPU], _MOST_CLAIMS)
    memory_room = min(memory // outlook[at.MEAN_MEMORY], _MOST_CLAIMS)
    return cpu_room + memory_room


@helper
def fragmentation_score(rows: Words, row: int, outlook: Words, request: Words) -> int:
    """The waste that the claim adds; of equals, the node with less of its devices free."""
    free = field(rows, row, at.FREE)
    cpu = rows[free + at.CPU] - request[at.CPU_ASKED]
    memory = rows[free + at.MEMORY] - request[at.MEMORY_ASKED]
    if not rows[row + at.IDLE]:
        return _plain_score(outlook, cpu, memory)
    score = _MIDDLE + rows[row + at.IDLE] - rows[row + at.WASTE]
    for entry in range(rows[row + at.RESOURCES]):
        if rows[field(rows, row, at.OUTLOOK) + entry]:
            name, taken = rows[field(rows, row, at.ID) + entry], 0
            for number in range(request[at.NEEDS]):
                need = at.REQUEST_HEAD + number * at.NEED_WORDS
                if request[need + at.NEED_ID] == name and not request[need + at.SCAVENGED]:
                    taken = request[need + at.AMOUNT]
            score += _bank_waste(rows, row, entry, outlook, cpu, memory, taken)
            score += taken * rows[field(rows, row, at.PRICE) + entry]
    return min(score, 2 * _MIDDLE - 2)
