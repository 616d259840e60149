"""What would let a claim run that no node could take, even empty. Each remedy is enough alone."""

from collections import defaultdict
from collections.abc import Iterator

from tallyard.allocation.explain import Examiner, Failure
from tallyard.history.wording import amount_of, some
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.node import Node
from tallyard.model.events import Claim

_MOST_REMEDIES = 3
_STEPS = {
    "drained": "end the drain or window",
    "selector": "match its selector and affinity",
    "taint": "a toleration of {}",
    "health": "a `device_health` that a failed {} is mended",
}

Groups = dict[tuple[Failure, ...], list[Node]]
"""Nodes, by all that stands between them and the claim."""


def remedies_for_obstacles(ledger: Ledger, spec: Claim, examiner: Examiner) -> list[str]:
    """Empty if some node could take the claim."""
    if not ledger.nodes:
        return ["A `node_up`: the pool has no nodes."]
    groups: Groups = defaultdict(list)
    for _, node in sorted(ledger.nodes.items()):
        if not (obstacles := tuple(examiner.obstacles(node))):
            return []
        groups[obstacles].append(node)
    members = spec.gang.size if spec.gang else 1
    large = {
        obstacles: nodes
        for obstacles, nodes in groups.items()
        if not _has(obstacles, "size") and sum(_seats(node, spec) for node in nodes) >= members
    }
    matching = {each: nodes for each, nodes in large.items() if not _has(each, "selector")}
    best = sorted(matching or large, key=len)[:_MOST_REMEDIES]
    remedies = [_clearing(spec, obstacles, large[obstacles]) for obstacles in best]
    if by_size := list(_by_size(groups)):
        return remedies + by_size
    return remedies or [
        f"Add {'nodes that are' if members > 1 else 'a node that is'} large enough."
    ]


def _has(obstacles: tuple[Failure, ...], test: str) -> bool:
    return any(each.test == test for each in obstacles)


def _seats(node: Node, spec: Claim) -> int:
    size = node.spec.resources.amounts
    return max(1, min((size.get(n, 0) // a for n, a in spec.resources.items), default=1 << 30))


def _clearing(spec: Claim, obstacles: tuple[Failure, ...], nodes: list[Node]) -> str:
    if obstacles == (Failure("selector"),):
        return _by_labels(spec, nodes)
    steps = ", and ".join(_STEPS[test].format(subject) for test, subject in obstacles)
    return f"{steps[0].upper()}{steps[1:]}, for {some(node.name for node in nodes)}."


def _by_labels(spec: Claim, nodes: list[Node]) -> str:
    for key, wanted in spec.constraints().selector:
        values = sorted({node.spec.labels[key] for node in nodes if key in node.spec.labels})
        if not set(values) & set(wanted):
            have = f"nodes have {some(values)}" if values else "no node has that label"
            return f"Label a node {key}={'|'.join(wanted)}, or change the selector: {have}."
    return "Change its selector or affinity: no one node meets all of it."


def _by_size(groups: Groups) -> Iterator[str]:
    """Of the nodes that are only too small, those that lack the fewest resources."""
    small = [each for each in groups if all(test == "size" for test, _ in each)]
    if not small:
        return
    lacking = min(small, key=len)
    names = [subject for _, subject in lacking if subject != "ports"]
    sizes = (node.spec.resources.amounts for node in groups[lacking])
    most = max([size.get(name, 0) for name in names] for size in sizes)
    less = [
        f"at most {amount_of(n, a)}" if a else f"no {n}" for n, a in zip(names, most, strict=True)
    ]
    less += ["ports that a node lists"] * (len(names) < len(lacking))
    lacked = " and ".join(subject for _, subject in lacking)
    yield f"Add a matching node with enough {lacked}, or ask for {' and '.join(less)}."
