"""A log lists no nodes, so its user describes them."""

from collections.abc import Sequence

from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.job_logs.slurm_values import tres
from tallyard.model.events import Invalid, NodeUp
from tallyard.model.values import excerpt

MOST_NODES = 100_000


def described_nodes(kinds: Sequence[str], pool: str) -> list[NodeUp]:
    """Each kind is a count, a colon, and the `CfgTRES` that `scontrol show node` prints."""
    nodes: list[NodeUp] = []
    for kind in kinds:
        count, _, listed = kind.partition(":")
        try:
            resources = tres(listed.strip().removeprefix("CfgTRES="))
            resources.pop("node", None)
            if not resources or not 0 < int(count) <= MOST_NODES - len(nodes):
                raise ValueError
        except ValueError:
            raise TallyardError(
                f"--nodes {excerpt(kind)}: write COUNT:TRES, as in 16:cpu=128,mem=1T,gres/gpu=8, "
                f"for at most {MOST_NODES:,} nodes"
            ) from None
        for number in range(len(nodes), len(nodes) + int(count)):
            fields = {"pool": pool, "node": f"node-{number + 1}", "resources": resources}
            event = event_from({"type": "node_up", **fields})
            if isinstance(event, Invalid):
                raise TallyardError(f"--nodes {excerpt(kind)}: {event.reason}")
            assert isinstance(event, NodeUp)
            nodes.append(event)
    return nodes
