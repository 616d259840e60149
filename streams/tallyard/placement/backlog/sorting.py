"""Sorting for kernels, which may not allocate."""

from tallyard.compiling import Table, Words, routine


@routine
def sort_rows(words: Words, start: int, count: int, table: Table, key: int, tie: int) -> None:
    """Shell's sort of row numbers: by the `key` cell, then the highest `tie` cell first."""
    gap = 1
    while gap < count // 3:
        gap = 3 * gap + 1
    while gap:
        for number in range(start + gap, start + count):
            row, place = words[number], number
            while place - gap >= start:
                other = words[place - gap]
                is_tied = table[other, key] == table[row, key]
                if table[other, key] < table[row, key] or (
                    is_tied and table[other, tie] >= table[row, tie]
                ):
                    break
                words[place] = other
                place -= gap
            words[place] = row
        gap //= 3
