"""Whether input is being decided, as far as the topics tell: the workers are not asked."""

import time
from collections.abc import AsyncIterator

from tallyard.kafka.connection import Connection
from tallyard.kafka.network.partition_reader import PartitionReader
from tallyard.kafka.positions import (
    LaneId,
    describe_gap,
    lanes_of,
    read_positions,
    remedy_for,
    retained_by,
)
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import (
    JSON_COMMANDS,
    existing_topics,
    missing_text,
    plain_client,
    sender_of,
)
from tallyard.model.values import excerpt
from tallyard.operations.finding import Finding

STALLED_SECONDS = 30
_ASK_WORKERS = "see whether a worker runs, and what its /ready says"


async def check_progress(kafka: Connection) -> list[Finding]:
    found = [finding async for finding in _findings(kafka)]
    return found or [Finding("progress", "ok", "no input is lost or held up")]


async def _findings(kafka: Connection) -> AsyncIterator[Finding]:
    topics = await existing_topics(kafka, None)
    async with (
        open_topic(kafka, "journal") as journal,
        open_topic(kafka, "snapshots") as snapshots,
        plain_client(kafka) as client,
    ):
        reader, writes_json = PartitionReader(client), False
        for home in range(journal.partitions):
            positions = await read_positions(journal, snapshots, home)
            for pool, reason in positions.set_aside.items():
                remedy = (
                    "its input waits in the journal; it is tried again, at the latest in an hour"
                )
                yield Finding(
                    "progress", "failed", f"pool {excerpt(pool)} is set aside: {reason}", remedy
                )
            writes_json |= bool(positions.topic_ids.get(JSON_COMMANDS))
            retained = await retained_by(kafka, list(lanes_of(topics, home, journal.partitions)))
            gaps = positions.gaps(topics, retained, home, journal.partitions)
            # Workers accept a sender's gap by themselves.
            for gap in [gap for gap in gaps if not sender_of(gap.lane)]:
                yield Finding("progress", "failed", describe_gap(kafka, home, gap), remedy_for(gap))
            for lane in [x for x in retained if all(gap.lane != x.name for gap in gaps)]:
                offset = positions.offsets.get(lane.name, 0)
                if sender_of(lane.kind) and offset >= retained[lane].stop:
                    continue  # There may be thousands, and most are idle.
                if finding := await _delay(kafka, reader, lane, offset):
                    yield finding
    if writes_json and JSON_COMMANDS not in topics:
        yield Finding.of_fault("progress", missing_text(kafka, JSON_COMMANDS))


async def _delay(
    kafka: Connection, reader: PartitionReader, lane: LaneId, offset: int
) -> Finding | None:
    topic = kafka.topic(lane.kind)
    place = f"{topic} partition {lane.partition}"
    while found := await reader.read((topic, lane.partition), offset, 1):
        if found.messages:
            seconds = time.time() - found.messages[0].timestamp / 1000
            message = f"{place} has input that has waited {seconds:.0f} s"
            return (
                Finding("progress", "warning", message, _ASK_WORKERS)
                if seconds > STALLED_SECONDS
                else None
            )
        if found.stop == offset:
            if found.stable >= found.high_watermark:
                return None
            message = (
                f"{place}: a producer's open transaction at offset {offset} holds back what follows"
            )
            remedy = (
                "if it lasts, stop that producer; `kafka-transactions.sh find-hanging` finds it"
            )
            return Finding("progress", "warning", message, remedy)
        offset = found.stop
    return None
