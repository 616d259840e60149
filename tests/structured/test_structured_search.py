"""The search against trying everything."""

from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from tallyard.allocation.fit.structured.puzzle import Option, Puzzle, Request, bits
from tallyard.allocation.fit.structured.search import has_enough, search
from tallyard.allocation.fit.structured.walk import walk
from tallyard.model.topology import Wiring

DEVICES = 7
PAIRS = list(combinations(range(DEVICES), 2))


def option(count, mask, constraints=()):
    return Option(count, mask, tuple(sorted(constraints)), False, mask, 0)


def puzzle_of(options, groups):
    return Puzzle(tuple(Request(0, False, tuple(each)) for each in options), tuple(groups))


def groups_of(values):
    return tuple(sum(1 << n for n, v in enumerate(values) if v == value) for value in (1, 2))


_masks = st.builds(int.__or__, *[st.integers(0, 2**DEVICES - 1)] * 2)
_options = st.builds(option, st.integers(1, 3), _masks, st.sets(st.integers(0, 1), max_size=1))
_groups = st.lists(st.sampled_from((1, 2, 1, 2, 0)), min_size=DEVICES, max_size=DEVICES).map(
    groups_of
)
puzzles = st.builds(
    puzzle_of,
    st.lists(st.lists(_options, min_size=1, max_size=2), min_size=1, max_size=3),
    st.tuples(_groups, _groups),
)


def valid_answers(puzzle):
    picks = [
        [
            (number, sum(1 << n for n in devices))
            for number, each in enumerate(request.options)
            for devices in combinations(bits(each.usable), each.needed)
        ]
        for request in puzzle.requests
    ]
    for answer in product(*picks):
        chosen = [(r.options[n], m) for r, (n, m) in zip(puzzle.requests, answer, strict=True)]
        if any(one & other for (_, one), (_, other) in combinations(chosen, 2)):
            continue
        tied = [sum(m for each, m in chosen if n in each.constraints) for n in range(2)]
        if all(any(not tied[n] & ~group for group in puzzle.groups[n]) for n in range(2)):
            yield answer


@settings(max_examples=200, deadline=None)
@given(puzzles, st.lists(st.integers(0, 9), min_size=len(PAIRS), max_size=len(PAIRS)))
def test_it_finds_the_earliest_options_and_their_best_linked_devices(puzzle, weights):
    weight = dict(zip(PAIRS, weights, strict=True))
    rows = [[weight.get((min(a, b), max(a, b)), 0) for b in range(DEVICES)] for a in range(DEVICES)]

    def rank(answer):
        devices = bits(sum(mask for _, mask in answer))
        return [number for number, _ in answer], -sum(map(weight.get, combinations(devices, 2)))

    valid = list(valid_answers(puzzle))
    found = search(puzzle, Wiring(links=tuple(map(tuple, rows))).layout.graph)
    walked = walk(puzzle, None).answer
    if valid:
        assert has_enough(puzzle)
        assert found in valid and walked in valid and search(puzzle, None) in valid
        assert rank(found) == min(map(rank, valid))
    else:
        assert found is None and walked is None


def test_counting_alone_answers_a_near_miss():
    assert not has_enough(puzzle_of([[option(16, 2**15 - 1)]], []))
    assert not has_enough(puzzle_of([[option(8, 2**15 - 1)]] * 2, []))


def test_a_puzzle_with_factorially_many_dead_ends_runs_out_of_steps():
    """Sixteen pairs, each within a group of three, of which there are fifteen."""
    groups = tuple(0b111 << 3 * n for n in range(15))
    puzzle = puzzle_of([[option(2, 2**45 - 1, [n])] for n in range(16)], [groups] * 16)
    assert has_enough(puzzle)
    assert search(puzzle, None) is None
    assert walk(puzzle, None).answer is None
