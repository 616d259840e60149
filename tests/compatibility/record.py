"""Writes what this version stores, for every later one to open, and releases its schemas.

python -m tests.compatibility.record FOLDER
"""

import gzip
import json
import sys
from base64 import b64encode
from pathlib import Path

from tallyard.engine import Engine
from tallyard.formats import release, wire
from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.formats.journal_topic import Checkpoint, Snapshot, pack, split
from tallyard.ledger.snapshot import dump
from tallyard.model.events import Invalid
from tests.support.device_pool import DRIVER, device, request, wish
from tests.support.jobs import cancel, exits, job
from tests.support.rounds import GPU, claim, node
from tests.support.workload import Workload

SEEDS, ROUNDS, SAVED_AFTER = range(6), 80, 60
RARE = [
    {"type": "pool", "oversubscription": {"estimator": "usage"}},
    {"type": "device_class", "name": "ppu", "selectors": [f'device.driver == "{DRIVER}"']},
    node("dra", {"cpu": 8}, labels={"kind": "dra"}),
    {"type": "device_slice", "name": "s", "driver": DRIVER, "device_pool": "p", "node": "dra"}
    | {"devices": [device(f"d{number}", numa=number // 2) for number in range(4)]},
    claim("pod", {"cpu": 4}, device_claims=[wish("w", request("r", 2))], selector={"kind": "dra"})
    | {"throttleable": True, "id": "once"},
    {"type": "usage", "node": "dra", "claims": {"pod": {"cpu": 1}}},
    {"type": "claim", "claim": "invalid", "resources": {"cpu": -1}},
]


LAB = [
    [node(f"n{n}", {GPU: 2, "ports": [[100, 102]]}, address=f"10.0.0.{n}") for n in (1, 2, 3)],
    [{"type": "sender", "name": "ada", "roles": ["*"]}],
    [claim("mine", {GPU: 1}, id="once", sender="ada")] * 2,
    [{"type": "budget", "group": "web", "revocations": 1}],
    [claim("web", {GPU: 1}, groups=["web"], apart=[{"group": "web"}])],
    [{"type": "regroup", "claim": "mine", "groups": ["web"]}],
    job("pair", nodes=2, port_count=1),
    job("array", indexes=range(3), terms={"max_running": 1}),
    [exits("array_0", 3)],
    [exits("pair.0", 1)],
    [cancel("array", index=2)],
    [exits("pair.1")],
]
"""Senders, groups and jobs, which the random histories lack."""


def facts_of(ledger):
    """What must be the same in any version, however it keeps its ledger."""
    return {
        "head": [ledger.round_seq, ledger.command_seq, ledger.hash],
        "nodes": sorted(ledger.nodes),
        "offers": sorted(ledger.offers),
        "claims": {
            name: live.grant and [live.grant.node, live.grant.seq, bool(live.revoked)]
            for name, live in ledger.claims.items()
        },
    }


def history(seed):
    """One pool's records, its snapshot on the way, and its ledger at the end."""
    pool = f"pool-{seed}"
    engine, records = Engine(pool), []
    workload = Workload(seed, engine.ledger)
    for number in range(ROUNDS):
        events = workload.next_round() if number else workload.first_round()
        if seed == 0 and 0 <= (rare := number - SAVED_AFTER + len(RARE)) < len(RARE):
            events = [RARE[rare]]
        if number == SAVED_AFTER:
            saved = dump(engine.ledger)
        read = [event_from(event | {"pool": pool}) for event in events]
        records.append(engine.round(workload.time, read))
    return records, saved, engine.ledger


def lab_history():
    engine, records = Engine("lab"), []
    for number, events in enumerate(LAB):
        if number == len(LAB) - 2:
            saved = dump(engine.ledger)
        read = [event_from(event | {"pool": "lab"}) for event in events]
        records.append(engine.round(1000 * number, read))
    return records, saved, engine.ledger


def main(folder):
    folder.mkdir()
    release.keep_changed_schemas()
    histories = [*map(history, SEEDS), lab_history()]
    records = [record for found, _, _ in histories for record in found]
    write_journal(folder / "journal.avro", records)
    write_journal(folder / "journal.jsonl.gz", records)
    rounds, offsets = [wire.encode_round(record) for record in records], {"claims": len(records)}
    ledgers = {ledger.pool: saved for _, saved, ledger in histories}
    topics = {
        "input": [wire.encode(e) for r in records for e in r.events if type(e) is not Invalid],
        "commands": [command for _, commands in rounds for command in commands],
        "journal": [part for whole, _ in rounds for part in split(whole)],
        "checkpoint": [pack(Checkpoint(1, offsets))],
        "snapshots": split(pack(Snapshot(SAVED_AFTER, offsets, ledgers))),
    }
    kept = {name: [b64encode(value).decode() for value in some] for name, some in topics.items()}
    (folder / "topics.json.gz").write_bytes(gzip.compress(json.dumps(kept).encode(), mtime=0))
    facts = {ledger.pool: facts_of(ledger) for _, _, ledger in histories}
    (folder / "facts.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
