import random
from fractions import Fraction
from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigs.checkout import ROOT
from tallyard.ledger.room import Bank
from tallyard.model.topology import Wiring
from tallyard.placement import devices
from tallyard.placement.devices import (
    choose_devices,
    device_details,
    is_best_set,
    nearest_nics,
)
from tests.support.needs import shared_path

PALETTES = [(10, 20, 100, 200), (0, 1), (-5, 0, 7), (0.1, 0.2, 0.3, 0.30000000000000004, 1e15)]


def bank_of(wiring, count=None, free=None):
    count = count or len(wiring.layout.graph.weights)
    bank = Bank(count, (1 << count) - 1, wiring)
    if free is not None:
        bank.add_load(tuple(set(range(count)) - set(free)), 1000)
    return bank


def wired(count, weigh):
    weights = {pair: weigh(*pair) for pair in combinations(range(count), 2)}
    rows = range(count)
    return Wiring(
        links=tuple(tuple(weights.get((min(a, b), max(a, b)), 0) for b in rows) for a in rows)
    )


def take(bank, amount, links="prefer", score="sum"):
    chosen = choose_devices(bank, amount, links, score)
    if chosen is not None:
        bank.add_load(chosen, min(amount, 1000))
    return chosen


def exact(wiring):
    return [[w if type(w) is int else Fraction(str(w)) for w in row] for row in wiring.links]


def total(links, chosen):
    return sum(links[a][b] for a, b in combinations(chosen, 2))


def ring_merit(links, ring):
    hops = [links[a][b] for a, b in zip(ring, [*ring[1:], ring[0]], strict=True)]
    return min(hops), sum(hops)


def best_ring(links, chosen):
    return max(ring_merit(links, (chosen[0], *rest)) for rest in permutations(chosen[1:]))


@st.composite
def situations(draw, counts):
    chance, count = draw(st.randoms(use_true_random=True)), draw(counts)
    palette = draw(st.sampled_from(PALETTES))
    wiring = wired(count, lambda a, b: chance.choice(palette))
    free = chance.sample(range(count), chance.randint(1, count))
    return wiring, free, chance.randint(1, len(free))


@given(situations(st.integers(1, 10)))
@settings(max_examples=150, deadline=None)
def test_the_set_equals_brute_force(situation):
    wiring, free, size = situation
    bank, links = bank_of(wiring, free=free), exact(wiring)
    chosen = choose_devices(bank, size * 1000, "prefer", "sum")
    assert len(set(chosen)) == size and set(chosen) <= set(free)
    assert total(links, chosen) == max(total(links, s) for s in combinations(free, size))
    when_empty = max(total(links, s) for s in combinations(range(bank.count), size))
    is_best = total(links, chosen) == when_empty
    assert is_best_set(bank, chosen, "sum") == is_best
    sizes = devices.best_sizes_table(wiring.layout.graph, "sum")[bank.whole]
    assert bool(sizes >> size & 1) == is_best
    assert choose_devices(bank, size * 1000, "best", "sum") == (chosen if is_best else None)


@given(situations(st.integers(2, 7)))
@settings(max_examples=100, deadline=None)
def test_ring_scoring_and_ring_order_equal_brute_force(situation):
    wiring, free, size = situation
    links = exact(wiring)
    chosen = choose_devices(bank_of(wiring, free=free), size * 1000, "prefer", "ring")

    def merit(chosen):
        return best_ring(links, chosen)[0], total(links, chosen)

    assert merit(chosen) == max(map(merit, combinations(free, size)))
    # Sums that need more than 58 bits are rounded for the order, though never for the set.
    compared = 1 if 1e15 in sum(wiring.links, ()) else 2
    assert ring_merit(links, chosen)[:compared] == best_ring(links, chosen)[:compared]


@pytest.mark.parametrize(
    ("count", "free", "size"),
    [(16, 16, 8), (16, 13, 4), (17, 17, 8), (20, 20, 17), (24, 14, 6), (32, 32, 3), (256, 256, 2)],
)
def test_large_nodes_are_exact_where_the_choices_are_few(count, free, size):
    chance = random.Random(count + size)
    wiring = wired(count, lambda a, b: chance.randrange(1000))
    free = chance.sample(range(count), free)
    chosen = choose_devices(bank_of(wiring, free=free), size * 1000, "prefer", "sum")
    best = max(total(wiring.links, s) for s in combinations(free, size))
    assert total(wiring.links, chosen) == best


@pytest.mark.parametrize("score", ["sum", "ring"])
def test_the_bounded_search_finds_islands(score):
    island = random.Random(1).sample(range(96), 96)
    bank = bank_of(wired(96, lambda a, b: 100 if island[a] // 24 == island[b] // 24 else 1))
    for size in (8, 24, 16, 24, 24):
        assert len({island[device] // 24 for device in take(bank, size * 1000, "best", score)}) == 1


@pytest.mark.parametrize("count", [8, 32])
def test_singles_fill_broken_pairs_first(count):
    half = count // 2
    bank = bank_of(wired(count, lambda a, b: 200 if b - a == half else 10))
    for _ in range(half):
        take(bank, 1000)
    assert all(take(bank, 2000, "best") for _ in range(half // 2))


def test_ties_leave_pairs_then_fours_then_eights():
    path = bank_of(wired(4, lambda a, b: 9 if {a, b} in ({2, 0}, {0, 1}, {1, 3}) else 1))
    assert take(path, 2000) == (0, 2)
    wiring = Wiring(text=(ROOT / "examples" / "ppu-16-topology.txt").read_text())
    assert take(bank_of(wiring, free=[0, 1, 2, 3, 14, 15]), 2000) == (14, 15)
    assert set(take(bank_of(wiring, free=[*range(8), 12, 13, 14, 15]), 4000)) == {12, 13, 14, 15}


def test_numa_breaks_ties_between_equal_cells():
    text = shared_path("data/topologies/rtx4090-8-all-sys-two-numa.txt").read_text()
    assert take(bank_of(Wiring(text=text), free=[3, 4, 5]), 2000) == (4, 5)


def test_numa_never_outranks_a_weight():
    links = wired(4, lambda a, b: 11 if (a, b) == (1, 2) else 10).links
    assert take(bank_of(Wiring(links=links, numa=(0, 0, 1, 1))), 2000) == (1, 2)


def test_a_fraction_takes_the_tightest_healthy_card():
    bank = bank_of(None, 4)
    assert [take(bank, n) for n in (500, 700, 300, 600, 400, 1500)] == [
        (0,), (1,), (1,), (2,), (2,), None,
    ]  # fmt: skip
    bank.healthy &= ~1
    assert [take(bank, n) for n in (100, 1000)] == [(3,), None]


def test_a_failed_device_does_not_lower_what_is_best():
    bank = bank_of(wired(4, lambda a, b: 200 if (a, b) == (0, 1) else 10))
    bank.healthy &= ~1
    assert take(bank, 2000, "best") is None


def test_details_follow_the_devices_order():
    text = (ROOT / "examples" / "ppu-16-topology.txt").read_text()
    bank = bank_of(Wiring(text=text, names=tuple("abcdefghijklmnop")))
    assert device_details(bank, (9, 0)) == ((1, 0), ("j", "a"))
    assert device_details(bank, (40,)) == ((), ())
    assert nearest_nics(bank, (9, 8, 0)) == ("mlx5_bond_2", "mlx5_bond_0")


def test_tables_are_bounded_under_ever_new_wirings():
    for number in range(40):
        bank = bank_of(
            wired(16, lambda a, b, n=number: a * b + (n if a == 0 else 0) ** 2 * (b == 1))
        )
        assert len(take(bank, 2000)) == 2
    tables = [graph for graph, _ in devices._choosers.kept if len(graph.weights) == 16]
    assert len(tables) <= 32
