"""What a bind says of its devices, through the whole engine."""

from itertools import combinations, permutations

import pytest

from rigs.checkout import ROOT
from tallyard.model.topology import Wiring
from tests.support.needs import shared_path
from tests.support.rounds import GPU, PPU, Pool

EXAMPLE = (ROOT / "examples" / "ppu-16-topology.txt").read_text()


def weakest(links, ring):
    return min(links[a][b] for a, b in zip(ring, [*ring[1:], ring[0]], strict=True))


def test_every_published_matrix_gives_the_best_set_in_its_best_ring():
    paths = sorted(shared_path("data/topologies").glob("*.txt"))
    assert len(paths) >= 14
    for path in paths:
        pool, text = Pool(), path.read_text()
        links = Wiring(text=text).layout.graph.weights
        size = min(4, len(links))
        pool.node("n", {GPU: len(links)}, topology={GPU: {"text": text}})
        ring = pool.claim("a", {GPU: size}).one("bind")["devices"][GPU]
        sums = {
            chosen: sum(links[a][b] for a, b in combinations(chosen, 2))
            for chosen in combinations(range(len(links)), size)
        }
        assert sums[tuple(sorted(ring))] == max(sums.values()), path.name
        assert weakest(links, ring) == max(weakest(links, r) for r in permutations(ring)), path.name


@pytest.mark.parametrize(
    ("asked", "fields", "nics"),
    [
        ({}, {}, []),
        ({}, {"rdma": True}, ["mlx5_bond_2", "mlx5_bond_3"]),
        ({"rdma/hca": 1}, {}, ["mlx5_bond_2", "mlx5_bond_3"]),
    ],
)
def test_a_bind_has_numa_nodes_and_with_rdma_the_nearest_nics(asked, fields, nics):
    pool = Pool()
    pool.node("n", {PPU: 16, "rdma/hca": 4}, topology={PPU: {"text": EXAMPLE}})
    pool.claim("first", {PPU: 8}, adopt={"node": "n", "devices": {PPU: [*range(8)]}})
    bind = pool.claim("a", {PPU: 8, **asked}, **fields).one("bind")
    assert bind["numa"] == {PPU: [1] * 8}
    assert bind.get("nics", []) == nics


@pytest.mark.parametrize(("score", "expected"), [("sum", {0, 1, 2}), ("ring", {3, 4, 5})])
def test_ring_scoring_gives_up_weight_for_a_stronger_weakest_link(score, expected):
    weights = {(0, 1): 90, (1, 2): 90, (3, 4): 40, (4, 5): 40, (3, 5): 40}
    links = [[weights.get((min(a, b), max(a, b)), 1) for b in range(6)] for a in range(6)]
    pool = Pool(device_score=score)
    pool.node("n", {GPU: 6}, topology={GPU: {"links": links}})
    assert set(pool.claim("a", {GPU: 3}).one("bind")["devices"][GPU]) == expected


def boot(pool, names):
    return pool.node("n", {GPU: len(names)}, topology={GPU: {"names": list(names)}})


def names_given(pool, claim, amount):
    return pool.claim(claim, {GPU: amount}).one("bind")["device_names"][GPU]


def test_renumbering_gives_nothing_out_twice():
    pool = Pool()
    boot(pool, "abcd")
    assert names_given(pool, "whole", 1) == ["a"]
    assert names_given(pool, "share", 0.6) == ["b"]
    boot(pool, "dcba")
    assert names_given(pool, "other share", 0.4) == ["b"]
    assert sorted(names_given(pool, "rest", 2)) == ["c", "d"]
    assert pool.claim("waits", {GPU: 1}).kinds == ["pending"]
    bind = pool.release("whole").one("bind")
    assert (bind["devices"], bind["device_names"]) == ({GPU: [3]}, {GPU: ["a"]})


def test_health_follows_the_name_even_while_the_device_is_missing():
    pool = Pool()
    boot(pool, "abc")
    health = {"type": "device_health", "node": "n", "resource": GPU}
    pool.send({**health, "device": 0, "healthy": False})
    boot(pool, "bc")
    boot(pool, "cba")
    assert sorted(names_given(pool, "two", 2)) == ["b", "c"]
    assert pool.claim("waits", {GPU: 1}).kinds == ["pending"]
    assert pool.send({**health, "device": 2, "healthy": True}).claims("bind") == ["waits"]


def test_a_held_device_that_goes_and_comes_back_is_still_held():
    pool = Pool()
    boot(pool, "ab")
    assert names_given(pool, "first", 1) == ["a"]
    boot(pool, "b")
    boot(pool, "ba")
    assert names_given(pool, "second", 1) == ["b"]
    assert pool.claim("waits", {GPU: 1}).kinds == ["pending"]
