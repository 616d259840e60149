"""Whether a request fits a row, and how well."""

from tallyard.compiling import Words, helper
from tallyard.model.quantities import UNIT
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.waste import field, fragmentation_score

MISFIT = -1
_RATIO_BITS = 31
_TOP_SCORE = (1 << at.SCORE_BITS) - 2


@helper
def find(rows: Words, row: int, name: int) -> int:
    for entry in range(rows[row + at.RESOURCES]):
        if rows[row + at.ROW_HEAD + entry] == name:
            return entry
    return -1


@helper
def _ratio(part: int, whole: int) -> int:
    while whole >> _RATIO_BITS + 8:
        part, whole = part >> 8, whole >> 8
    while whole >> _RATIO_BITS:
        part, whole = part >> 1, whole >> 1
    return (part << _RATIO_BITS) // max(whole, 1)


@helper
def largest_share(rows: Words, row: int, entry: int) -> int:
    """The most that is free on one device."""
    if rows[field(rows, row, at.WHOLE) + entry]:
        return UNIT
    shared = rows[field(rows, row, at.SHARED) + entry]
    return rows[row + rows[field(rows, row, at.CARDS) + entry] + shared - 1] if shared else 0


@helper
def fit_flags(rows: Words, row: int, words: Words, request: int) -> int:
    """The key's flags for the request that starts at `words[request]`, or MISFIT."""
    free, flags = field(rows, row, at.FREE), 0
    for number in range(words[request + at.NEEDS]):
        need = request + at.REQUEST_HEAD + number * at.NEED_WORDS
        entry, amount = find(rows, row, words[need + at.NEED_ID]), words[need + at.AMOUNT]
        if entry < 0:
            return MISFIT
        if words[need + at.SCAVENGED]:
            if rows[field(rows, row, at.SCAVENGEABLE) + entry] < amount:
                return MISFIT
            continue
        if rows[free + entry] < amount:
            return MISFIT
        if rows[field(rows, row, at.CARDS) + entry]:
            if amount < UNIT:
                if largest_share(rows, row, entry) < amount:
                    return MISFIT
            elif amount % UNIT or rows[field(rows, row, at.WHOLE) + entry] * UNIT < amount:
                return MISFIT
            elif not rows[field(rows, row, at.BEST) + entry] >> min(amount // UNIT, 63) & 1:
                if words[request + at.PICKY]:
                    return MISFIT
                flags |= at.WORSE_LINKED
        if rows[free + entry] - rows[field(rows, row, at.OFFERED) + entry] < amount:
            flags |= at.TOUCHES_OFFERS
    return flags


@helper
def _emptiness(rows: Words, row: int, request: Words) -> int:
    """The weighted mean of what would be left over capacity, of the resources asked for."""
    total = 0
    for number in range(request[at.NEEDS]):
        need = at.REQUEST_HEAD + number * at.NEED_WORDS
        entry, scavenged = find(rows, row, request[need + at.NEED_ID]), request[need + at.SCAVENGED]
        free = rows[field(rows, row, at.SCAVENGEABLE if scavenged else at.FREE) + entry]
        capacity = rows[field(rows, row, at.SUPPLY if scavenged else at.CAPACITY) + entry]
        left = _ratio(free - request[need + at.AMOUNT], max(capacity, free))
        total += left * request[need + at.WEIGHT]
    return min(total >> _RATIO_BITS + at.WEIGHT_BITS - at.SCORE_BITS, _TOP_SCORE)


@helper
def _shortfall(rows: Words, row: int, request: Words) -> int:
    """The sum of the missing parts of the physical needs; MISFIT if it would not fit when empty."""
    total = 0
    for number in range(request[at.NEEDS]):
        need = at.REQUEST_HEAD + number * at.NEED_WORDS
        entry, amount = find(rows, row, request[need + at.NEED_ID]), request[need + at.AMOUNT]
        if request[need + at.SCAVENGED]:
            continue
        if entry < 0 or rows[field(rows, row, at.USABLE) + entry] < amount:
            return MISFIT
        free = rows[field(rows, row, at.FREE) + entry]
        if rows[field(rows, row, at.CARDS) + entry]:
            if amount < UNIT:
                free = min(free, largest_share(rows, row, entry))
            elif amount % UNIT:
                return MISFIT
            else:
                free = min(free, rows[field(rows, row, at.WHOLE) + entry] * UNIT)
        total += _ratio(max(amount - free, 0), amount) >> 1
    return total


@helper
def key_of(rows: Words, row: int, outlook: Words, request: Words) -> int:
    """The key without its slot and AVOIDED flag, or MISFIT."""
    if not rows[row + at.OPEN]:
        return MISFIT
    policy = request[at.POLICY]
    if policy == at.SHORTFALL:
        score = _shortfall(rows, row, request)
        return MISFIT if score == MISFIT else score << at.SLOT_BITS
    flags = fit_flags(rows, row, request, 0)
    if flags == MISFIT:
        return MISFIT
    if policy == at.FRAGMENTATION:
        score = fragmentation_score(rows, row, outlook, request)
    else:
        score = _emptiness(rows, row, request)
        if policy == at.SPREAD:
            score = _TOP_SCORE - score
    return flags | score << at.SLOT_BITS
