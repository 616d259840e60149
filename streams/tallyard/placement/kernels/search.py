"""Finds the best slot for a request, at a cost that follows the changes since it was last asked.

A ranking keeps no keys, only a lower bound for each block of 16 slots and each group of 1,024.
A changed slot lowers its bounds; a bound that has gone stale is raised when a search meets it.
"""

from tallyard.compiling import Flags, Words, helper, kernel, routine
from tallyard.model.quantities import UNIT
from tallyard.placement.kernels import layout as at
from tallyard.placement.kernels.keys import MISFIT, find, fit_flags, key_of
from tallyard.placement.kernels.waste import field, settle_row

UNLIMITED = 1 << 31
_BLOCKS_IN_GROUP = 1 << at.GROUP_BITS - at.BLOCK_BITS


@helper
def _word(slot: int, which: int) -> int:
    return at.SLOTS_HEAD + slot * at.SLOT_WORDS + which


@helper
def _changed_slot(slots: Words, change: int) -> int:
    """The slot of that change, or -1 if it has changed again since."""
    slot = slots[_word(change & slots[at.SLOTS] - 1, at.LOGGED)]
    return slot if slots[_word(slot, at.LAST_CHANGE)] == change else -1


@routine
def _settle(rows: Words, slots: Words, outlook: Words) -> None:
    everything = slots[at.CHANGES] - slots[at.SETTLED] >= slots[at.SLOTS]
    first = 0 if everything else slots[at.SETTLED]
    for number in range(first, slots[at.SLOTS] if everything else slots[at.CHANGES]):
        slot = number if everything else _changed_slot(slots, number)
        row = slots[_word(slot, at.START)] if slot >= 0 else 0
        if row:
            settle_row(rows, row, slot, slots[_word(slot, at.SCARCE)], outlook)
    slots[at.SETTLED] = slots[at.CHANGES]


@routine
def _least_key(
    rows: Words, slots: Words, outlook: Words, admitted: Flags, request: Words,
    first: int, count: int, marks: int,
) -> int:  # fmt: skip
    """Of so many slots of one block. `admitted` has a second half, which marks those to avoid."""
    least = at.NO_KEY
    for slot in range(first, first + count):
        mark = marks >> (slot & at.BLOCK - 1)
        if not admitted[slot] or mark & 1:
            continue
        key = key_of(rows, slots[_word(slot, at.START)], outlook, request)
        if key != MISFIT:
            if mark >> at.BLOCK & 1:
                key |= at.WORSE_LINKED
            if admitted[slots[at.SLOTS] + slot] and request[at.POLICY] != at.SHORTFALL:
                key |= at.AVOIDED
            least = min(least, key | slot)
    return least


@helper
def _least(words: Words, start: int, end: int, stride: int) -> int:
    least = at.NO_KEY
    for place in range(start, end, stride):
        least = min(least, words[place])
    return least


@helper
def _sections(slots: Words, ranking: Words) -> tuple[int, int, int]:
    """Where the count of changes seen, the groups and the blocks lie."""
    seen = at.REQUEST_HEAD + ranking[at.NEEDS] * at.NEED_WORDS
    return seen, seen + 1, seen + 2 + (slots[at.SLOTS] - 1 >> at.GROUP_BITS)


@helper
def _lower(ranking: Words, groups: int, blocks: int, slot: int, key: int) -> None:
    block, group = blocks + 2 * (slot >> at.BLOCK_BITS), groups + (slot >> at.GROUP_BITS)
    ranking[block], ranking[group] = min(ranking[block], key), min(ranking[group], key)


@helper
def _catch_up(rows: Words, slots: Words, outlook: Words, admitted: Flags, ranking: Words) -> None:
    seen, groups, blocks = _sections(slots, ranking)
    rebuild = slots[at.CHANGES] - ranking[seen] >= slots[at.SLOTS]
    first, end, count = ranking[seen], slots[at.CHANGES], 1
    if rebuild:
        first, end, count = 0, slots[at.SLOTS] >> at.BLOCK_BITS, at.BLOCK
        for place in range(groups, len(ranking)):
            ranking[place] = 0 if place > blocks and (place - blocks) & 1 else at.NO_KEY
    for number in range(first, end):
        slot = number << at.BLOCK_BITS if rebuild else _changed_slot(slots, number)
        if slot >= 0:
            marks = blocks + 2 * (slot >> at.BLOCK_BITS) + 1
            ranking[marks] &= ~((1 | 1 << at.BLOCK) << (slot & at.BLOCK - 1))
            key = _least_key(rows, slots, outlook, admitted, ranking, slot, count, 0)
            _lower(ranking, groups, blocks, slot, key)
    ranking[seen] = slots[at.CHANGES]


@kernel
def best_slot(rows: Words, slots: Words, outlook: Words, admitted: Flags, ranking: Words) -> int:
    """The lowest key of the slots that have not been passed over, or NO_KEY."""
    _settle(rows, slots, outlook)
    _catch_up(rows, slots, outlook, admitted, ranking)
    _, groups, blocks = _sections(slots, ranking)
    while True:
        bound = _least(ranking, groups, blocks, 1)
        if bound == at.NO_KEY:
            return bound
        slot = bound & at.SLOT_MASK
        block, group = blocks + 2 * (slot >> at.BLOCK_BITS), slot >> at.GROUP_BITS
        key = bound
        for count in (1, at.BLOCK):
            marks = ranking[block + 1]
            key = _least_key(rows, slots, outlook, admitted, ranking, slot & -count, count, marks)
            if key == bound:
                return key
        ranking[block] = key
        start = blocks + 2 * _BLOCKS_IN_GROUP * group
        end = min(start + 2 * _BLOCKS_IN_GROUP, len(ranking))
        ranking[groups + group] = _least(ranking, start, end, 2)


@kernel
def mark(slots: Words, ranking: Words, key: int, how: int) -> None:
    """Passes over or demotes the key's slot until it changes, or undoes a passing over."""
    _, groups, blocks = _sections(slots, ranking)
    slot = key & at.SLOT_MASK
    marks, bit = blocks + 2 * (slot >> at.BLOCK_BITS) + 1, 1 << (slot & at.BLOCK - 1)
    if how == at.RESTORED:
        ranking[marks] &= ~bit
        _lower(ranking, groups, blocks, slot, key)
    else:
        ranking[marks] |= bit << at.BLOCK * how


@kernel
def to_keys(
    rows: Words, slots: Words, outlook: Words, admitted: Flags, request: Words, chosen: Words
) -> None:
    """Replaces each chosen slot by its key."""
    _settle(rows, slots, outlook)
    for place in range(len(chosen)):
        slot = chosen[place]
        chosen[place] = _least_key(rows, slots, outlook, admitted, request, slot, 1, 0)


@helper
def _copies(rows: Words, row: int, request: Words) -> int:
    most = UNLIMITED
    for number in range(request[at.NEEDS]):
        need = at.REQUEST_HEAD + number * at.NEED_WORDS
        entry, amount = find(rows, row, request[need + at.NEED_ID]), request[need + at.AMOUNT]
        source = at.SCAVENGEABLE if request[need + at.SCAVENGED] else at.FREE
        most = min(most, rows[field(rows, row, source) + entry] // amount)
        cards = rows[field(rows, row, at.CARDS) + entry]
        if cards and source == at.FREE:
            whole = rows[field(rows, row, at.WHOLE) + entry]
            fitting = whole * (UNIT // amount) if amount < UNIT else whole * UNIT // amount
            for card in range(rows[field(rows, row, at.SHARED) + entry]):
                fitting += rows[row + cards + card] // amount
            most = min(most, fitting)
    return most


@kernel
def count_copies(rows: Words, slots: Words, admitted: Flags, request: Words, copies: Words) -> None:
    for slot in range(len(copies)):
        row = slots[_word(slot, at.START)]
        fits = admitted[slot] and rows[row + at.OPEN] and fit_flags(rows, row, request, 0) >= 0
        copies[slot] = _copies(rows, row, request) if fits else 0
