"""What Avro costs a worker for each event, beside fastavro on the same messages.

    python -m load.codec DATA

The messages are those of the openb trace, in rounds of 100 events: all arrivals, so that each gets
a command, then all deletions.
"""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from time import process_time
from typing import Any

import fastavro

from tallyard.cli.output import table
from tallyard.engine import Engine
from tallyard.formats import traces, wire
from tallyard.formats.events import read_event
from tallyard.formats.json_form import to_json
from tallyard.model.events import Release

ROUND = 100
REPEATS = 5


def cost(work: Callable[[], object], events: int) -> float:
    """Microseconds of CPU time for each event, at best."""
    times = []
    for _ in range(REPEATS):
        start = process_time()
        work()
        times.append(process_time() - start)
    return min(times) / events * 1e6


def fastavro_reading(values: list[bytes], **options: bool) -> Callable[[], list[tuple[Any, Any]]]:
    """Work that reads these messages, to dicts that nothing validates."""
    used = {value[: wire.HEADER_SIZE]: wire.layout_of(value)[0].schema for value in values}
    parsed = {header: fastavro.parse_schema(schema) for header, schema in used.items()}
    parts = [(parsed[value[: wire.HEADER_SIZE]], value[wire.HEADER_SIZE :]) for value in values]
    read = fastavro.schemaless_reader
    return lambda: [(schema, read(io.BytesIO(body), schema, **options)) for schema, body in parts]


def fastavro_writing(values: list[bytes]) -> Callable[[], object]:
    """Work that writes them from dicts, its fastest way: with each union's branch named."""
    data = fastavro_reading(values, return_record_name=True)()
    return lambda: [fastavro.schemaless_writer(io.BytesIO(), *pair) for pair in data]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds openb/")
    folder = parser.parse_args().data / "openb"
    jobs = traces.openb_jobs(folder / "openb_pod_list_gpuspec33.csv", "p")
    events = [*traces.openb_nodes(folder / "openb_node_list_all_node.csv", "p")]
    events += sorted(traces.timeline(jobs), key=lambda event: type(event) is Release)
    values, lines = [*map(wire.encode, events)], [*map(to_json, events)]
    engine, starts = Engine("p"), range(0, len(events), ROUND)
    sources = [("tallyard.claims", 0, offset) for offset in range(len(events))]
    records = [engine.round(n, events[n : n + ROUND], sources[n : n + ROUND]) for n in starts]
    rounds = [(record, values[n : n + ROUND]) for record, n in zip(records, starts, strict=True)]
    journal = [*map(wire.encode, records)]
    commands = [wire.encode(command) for record in records for command in record.commands]

    steps = [
        ("read an event", lambda: [*map(read_event, values)], fastavro_reading(values)),
        (
            "write commands and record",
            lambda: [wire.encode_round(*one) for one in rounds],
            fastavro_writing(journal + commands),
        ),
        (
            "read the journal",
            lambda: [*map(wire.decode_record, journal)],
            fastavro_reading(journal),
        ),
    ]
    rows = []
    for name, ours, theirs in steps:
        mine, fast = cost(ours, len(events)), cost(theirs, len(events))
        rows.append((name, round(mine, 1), round(fast, 1), round(fast / mine, 1)))
    table("Microseconds for each event", ("step", "Tallyard", "fastavro", "ratio"), rows)
    print(f"an event in JSON is read in {cost(lambda: [*map(read_event, lines)], len(lines)):.1f}")
    print(f"{len(events):,} events, {len(commands):,} commands")


if __name__ == "__main__":
    main()
