"""A short, known run of a real worker, one event a round."""

from tallyard.kafka.topics import ensure_topics
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    OTHER_POOL,
    PARTITIONS,
    claim,
    eventually,
    journal,
    messages,
    node,
    produce,
    release,
    running,
)

EVENTS = [
    ("nodes", HOME, node("n1", cpu=8)),
    ("claims", HOME, claim("a", 4, role="ml")),
    ("claims", HOME, claim("b", 3)),
    ("usage", HOME, {"type": "usage", "node": "n1", "claims": {"a": {"cpu": 1.5}}}),
    ("claims", HOME, claim("c", 4)),
    ("claims", HOME, release("a")),
    ("claims", HOME, b"not an event"),
    ("claims", ELSEWHERE, claim("astray", 1)),
    ("claims", HOME, claim("d", 8)),
    ("claims", HOME, claim("e", 7)),
]
"""Round by round, of the pool `default`."""


async def record_run(kafka):
    """Another pool has a node and a claim. It ends once there are two snapshots."""

    async def has_rounds(pool, count):
        return len(await journal(kafka, pool)) >= count

    async def has_snapshots():
        return sum(m.partition == HOME for m in await messages(kafka, "snapshots")) >= 2

    await ensure_topics(kafka, partitions=PARTITIONS)
    async with running(kafka, snapshot_every=5):
        for count, (kind, partition, event) in enumerate(EVENTS, 1):
            await produce(kafka, kind, partition, event)
            await eventually(lambda count=count: has_rounds("default", count))
        for count, (kind, event) in enumerate([("nodes", node("m1")), ("claims", claim("z"))], 1):
            await produce(kafka, kind, ELSEWHERE, event | {"pool": OTHER_POOL})
            await eventually(lambda count=count: has_rounds(OTHER_POOL, count))
        await eventually(has_snapshots)
