"""The `fragmentation` policy: how much of a node's free devices later claims will not use."""

from tallyard.compiling import Words, helper, kernel
from tallyard.model.quantities import UNIT
from tallyard.placement.kernels import layout as at

_MIDDLE = 1 << at.SCORE_BITS - 1
_MOST_CLAIMS = 1 << 30
_FINE = 10
_KEPT_BACK = 32
"""One empty node in so many is the last resort, so that large claims find room to the end."""
_NO_MORE_CLAIMS = 64
"""A device is taken to get no further claim once in so many times."""


@helper
def field(rows: Words, row: int, which: int) -> int:
    """Where that field of the row starts."""
    return row + at.ROW_HEAD + which * int(rows[row + at.RESOURCES])


@helper
def _unfed(shares: int, supply: int, per_share: int) -> int:
    return max(0, shares - supply // per_share) if per_share else 0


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
    unfit = left_over = idle = 0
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
        unfit += free * outlook[unreached + outlook[part + at.SHARE_LEVEL + free]]
        left_over += outlook[part + at.LEFT_OVER + free]
    idle += whole * UNIT
    unfit += whole * UNIT * outlook[unreached + outlook[part + at.COUNT_LEVEL + whole]]
    left_over += whole * outlook[part + at.LEFT_OVER + UNIT]
    usable, cpu = idle - left_over // at.ONE, min(cpu, 1 << 50) << _FINE
    starved = _unfed(usable, cpu, outlook[part + at.CPU_PER_SHARE])
    starved = max(starved, _unfed(usable, memory, outlook[part + at.MEMORY_PER_SHARE]))
    at_risk = _unfed(usable, cpu, outlook[part + at.ALL_CPU_PER_SHARE])
    return int(unfit // 2 + 2 * left_over + starved * at.ONE + at_risk * (at.ONE // 16))


@helper
def _cost_of_entering(rows: Words, row: int, entry: int, slot: int, outlook: Words) -> int:
    """A node with few claims may soon be wholly free, and each claim more puts that off."""
    part, crowd = rows[field(rows, row, at.OUTLOOK) + entry], max(rows[row + at.OPEN], 1)
    devices = rows[field(rows, row, at.USABLE) + entry] // UNIT
    cost = outlook[part + at.EMPTY_WORTH + devices] // crowd
    kept_back = crowd == 1 and slot % _KEPT_BACK == _KEPT_BACK - 1
    if kept_back and devices >= outlook[part + at.SMALLEST_SET]:
        cost += devices * UNIT * at.ONE
    return int(cost)


@helper
def _price(outlook: Words, part: int, scarce: int) -> int:
    price, place, scarce = 0, part + at.PRICES, scarce & outlook[part + at.PRICED]
    while scarce:
        price += (scarce & 1) * outlook[place]
        place, scarce = place + 1, scarce >> 1
    return price


@helper
def settle_row(rows: Words, row: int, slot: int, scarce: int, outlook: Words) -> None:
    """Works out the words that depend on both the row and the outlook."""
    free = field(rows, row, at.FREE)
    cpu, memory = rows[free + at.CPU], rows[free + at.MEMORY]
    base = idle = 0
    for entry in range(rows[row + at.RESOURCES]):
        cards = rows[field(rows, row, at.CARDS) + entry]
        if not cards:
            continue
        idle += rows[field(rows, row, at.WHOLE) + entry] * UNIT
        for card in range(rows[field(rows, row, at.SHARED) + entry]):
            idle += rows[row + cards + card]
        found = 0
        for number in range(outlook[at.PARTS]):
            part = at.OUTLOOK_HEAD + number * at.PART_WORDS
            if outlook[part + at.PART_ID] == rows[field(rows, row, at.ID) + entry]:
                found = part
        rows[field(rows, row, at.OUTLOOK) + entry] = found
        if found:
            base += _cost_of_entering(rows, row, entry, slot, outlook)
            base -= _bank_waste(rows, row, entry, outlook, cpu, memory, 0)
            rows[field(rows, row, at.PRICE) + entry] = _price(outlook, found, scarce)
    rows[row + at.BASE], rows[row + at.IDLE] = _MIDDLE + base + idle, idle


@kernel
def expect_left_over(amounts: Words, counts: Words, left_over: Words) -> None:
    """By a device's free part, what stays unused if random claims fill it while any fits."""
    claims = 0
    for count in counts:
        claims += count
    for free in range(len(left_over)):
        total, weight = claims * free * at.ONE, claims
        for size in range(len(amounts)):
            if amounts[size] <= free:
                total += _NO_MORE_CLAIMS * counts[size] * left_over[free - amounts[size]]
                weight += _NO_MORE_CLAIMS * counts[size]
        left_over[free] = total // weight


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
    score = rows[row + at.BASE]
    for entry in range(rows[row + at.RESOURCES]):
        if rows[field(rows, row, at.OUTLOOK) + entry]:
            name, taken = rows[field(rows, row, at.ID) + entry], 0
            for number in range(request[at.NEEDS]):
                need = at.REQUEST_HEAD + number * at.NEED_WORDS
                if request[need + at.NEED_ID] == name and not request[need + at.SCAVENGED]:
                    taken = request[need + at.AMOUNT]
            score += _bank_waste(rows, row, entry, outlook, cpu, memory, taken)
            score += taken * rows[field(rows, row, at.PRICE) + entry]
    return max(0, min(score, 2 * _MIDDLE - 2))
