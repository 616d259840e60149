import json
import random
import subprocess
from itertools import product

import pytest

from rigs.checkout import TALLYARD
from tallyard.allocation.defrag import propose
from tallyard.formats.journal_file import write_journal
from tallyard.ledger import snapshot
from tests.support.rounds import GPU, Pool, claim, node


def pool_with(capacity, **loads):
    pool = Pool(restore=False)
    pool.send(*(node(name, {"cpu": capacity}, labels={"is": name}) for name in loads))
    pool.send(
        *(
            claim(f"{name}{number}", {"cpu": cores}, adopt={"node": name})
            for name, sizes in loads.items()
            for number, cores in enumerate(sizes)
        )
    )
    return pool


def proposal_for(pool, *names):
    before = snapshot.dump(pool.ledger)
    nodes = [pool.ledger.nodes[name] for name in names or pool.ledger.nodes]
    proposal = propose(pool.ledger, pool.engine.scheduler, nodes)
    assert snapshot.dump(pool.ledger) == before
    return proposal


def moves_of(proposal):
    return [(move.claim, move.to) for move in proposal.moves]


def fewest_moves(capacity, loads):
    """Breadth first over all sequences of single moves."""
    states = {tuple(tuple(sorted(sizes)) for sizes in loads)}
    for count in range(1, 4):
        after = set()
        for state, source, target in product(states, range(len(loads)), range(len(loads))):
            for place, size in enumerate(state[source]):
                if source != target and sum(state[target]) + size <= capacity:
                    moved = list(state)
                    moved[source] = state[source][:place] + state[source][place + 1 :]
                    moved[target] = tuple(sorted((*state[target], size)))
                    after.add(tuple(moved))
        if any(() in state for state in after):
            return count
        states = after
    return None


@pytest.mark.parametrize("seed", range(40))
def test_moves_are_as_few_as_brute_force_and_fit_in_their_order(seed):
    chance = random.Random(seed)
    choices = [[7], [6, 1], [5, 2], [4, 4], [3, 3, 1], [2, 2, 2], [8, 1], [5, 3], [6], [4, 3]]
    loads = {name: chance.choice(choices) for name in "abcd"}
    proposal = proposal_for(pool_with(10, **loads))
    fewest = fewest_moves(10, [*loads.values()])
    assert len(proposal.moves) == fewest if fewest else len(proposal.moves) not in (1, 2, 3)
    used = {name: sum(sizes) * 1000 for name, sizes in loads.items()}
    for move in proposal.moves:
        used[move.source] -= move.resources.amounts["cpu"]
        used[move.to] += move.resources.amounts["cpu"]
        assert used[move.to] <= 10_000
    assert used.get(proposal.node, 0) == 0


def test_another_claim_makes_way():
    proposal = proposal_for(pool_with(10, a=[5], b=[4, 3], c=[8]), "a")
    assert (proposal.node, proposal.complete) == (None, True)
    proposal = proposal_for(pool_with(10, a=[5], b=[5, 2], c=[8]), "a")
    assert moves_of(proposal) == [("b1", "c"), ("a0", "b")]


def test_moves_keep_to_selectors_and_leave_empty_nodes_empty():
    pool = pool_with(10, a=[], b=[1, 1], c=[])
    pool.claim("pinned", {"cpu": 1}, selector={"is": "a"})
    proposal = proposal_for(pool)
    assert (proposal.node, proposal.already_empty) == ("b", 1)
    assert moves_of(proposal) == [("b0", "a"), ("b1", "a")]


def test_the_command_prints_the_moves(tmp_path):
    pool = Pool()
    pool.send(node("a", {GPU: 4}), node("b", {GPU: 4}))
    pool.claim("x", {GPU: 2}, adopt={"node": "a", "devices": {GPU: [0, 3]}})
    pool.claim("[red]y", {GPU: 2}, adopt={"node": "b"})
    write_journal(str(tmp_path / "journal.jsonl"), pool.records)

    def run(*options):
        command = [*TALLYARD, "defrag", "--journal", tmp_path / "journal.jsonl", *options]
        return subprocess.run(command, capture_output=True, text=True)

    assert json.loads(run("--node", "b", "--json").stdout)["moves"] == [
        {"claim": "[red]y", "from": "b", "to": "a", "resources": {GPU: 2}, "devices": {GPU: [1, 2]}}
    ]
    assert run("--resource", GPU).stdout.startswith("1 move would free a:")
    refused = run("--node", "z")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "no node 'z'" in refused.stderr
