import asyncio
import gzip
import subprocess
import sys

import pytest
from msgspec.structs import replace

from rigs.checkout import ROOT
from rigs.kafka import flags, new_connection, until_decided
from rigs.keys import new_keys
from tallyard.audit.auditor import Auditor
from tallyard.audit.files import audit_records
from tallyard.client import Client
from tallyard.engine import Engine
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.formats.signatures import read_public_key, read_signing_key
from tallyard.kafka.topics import ensure_topics
from tests.kafka.helpers import OTHER_POOL, PARTITIONS, claim, journal, node, release, running
from tests.support.journals import tallyard, tallyard_json
from tests.support.needs import program


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The old pair is made as the manual says."""
    folder = tmp_path_factory.mktemp("keys")
    for command in (
        "genpkey -algorithm ed25519 -out old.pem",
        "pkey -in old.pem -pubout -out old.pub",
    ):
        subprocess.run([program("openssl"), *command.split()], cwd=folder, check=True)
    new_keys(folder, "new")
    return folder


@pytest.fixture(scope="module")
def run(broker, keys):
    """A worker with the old key, then one with the new. The other pool is idle under the second."""
    kafka = new_connection(broker.address)

    async def record():
        await ensure_topics(kafka, partitions=PARTITIONS)
        async with Client(kafka) as client:
            await client.send(node(pool=OTHER_POOL), node())
            for name in ("old", "new"):
                await client.send(claim(f"{name}-1"), release(f"{name}-1"), claim(f"{name}-2"))
                async with running(kafka, signing_key=keys / f"{name}.pem"):
                    await until_decided(kafka)
        return await journal(kafka)

    return kafka, asyncio.run(record())


def audited(records, *paths):
    return audit_records(records, Auditor(keys=map(read_public_key, paths)))


def rewritten(records):
    """Another history, as the engine would have decided it: the first claim was never sent."""
    engine = Engine("default")
    for record in records:
        events = [one for one in record.events if getattr(one, "claim", None) != "old-1"]
        yield engine.round(record.time, events)


def verify(*paths):
    command = [sys.executable, "-I", ROOT / "examples/verify_journal.py", *paths]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_signatures_reach_every_head_across_a_change_of_keys(run, keys, tmp_path):
    both = ["--key", keys / "old.pub", "--key", keys / "new.pub"]
    verdict = tallyard_json("audit", "--strict", *both, *flags(run[0]))
    assert "reach the last round of 2 pools" in verdict["checks"][-2]["detail"]
    for path in (tmp_path / "j.avro", tmp_path / "j.jsonl"):
        tallyard("export", path, *flags(run[0]))
        assert tallyard_json("audit", "--strict", path, *both)["head"] == verdict["head"]
    assert verify(path, *both[1::2]).stdout == verdict["head"] + "\n"

    only_new = tallyard_json("audit", path, *both[2:])["checks"][-2]
    assert only_new["outcome"] == "partial" and "found rounds unsigned" in only_new["detail"]
    only_old = audited(run[1], keys / "old.pub").fault
    assert only_old.check == "signatures" and "the signatures reach round 2," in only_old.reason


@pytest.mark.parametrize("signatures", ["kept", "dropped", "by another key"])
def test_a_journal_that_was_rewritten_whole_fails(run, keys, tmp_path, signatures):
    forged = list(rewritten(run[1]))
    if signatures == "kept":
        pairs = zip(forged, run[1], strict=True)
        forged = [replace(a, signed_by=b.signed_by, signature=b.signature) for a, b in pairs]
    elif signatures == "by another key":
        read_signing_key(new_keys(tmp_path)[0]).sign(forged[-1])
    assert audited(forged).sound
    assert audited(forged, keys / "old.pub", keys / "new.pub").fault.check == "signatures"
    write_journal(path := tmp_path / "j.jsonl", forged)
    assert verify(path).returncode == 0
    assert "sign" in verify(path, keys / "old.pub", keys / "new.pub").stderr


def test_the_example_computes_the_hash_of_any_round(tmp_path):
    path, engine = tmp_path / "j.jsonl", Engine("default")
    path.write_bytes(
        gzip.decompress((ROOT / "tests/compatibility/format-1/journal.jsonl.gz").read_bytes())
    )
    assert verify(path).stdout == tallyard_json("audit", path, "--no-decide")["head"] + "\n"
    odd = {"é\u2028": '"\\\x00\x1f\x7f\n', "\U0001f600": "/", "\uffff": "", "Z": "<"}
    events = [node(labels=odd), {"type": "role", "role": "r", "weight": 1e-7}, claim("a", "1001m")]
    write_journal(path, [engine.round(0, [*map(event_from, events)])])
    assert verify(path).stdout == engine.ledger.hash + "\n"
    path.write_bytes(path.read_bytes().replace(b"1.001", b"1.002"))
    assert "round 1 of pool 'default' does not match its hash" in verify(path).stderr


def test_key_files_as_editors_save_them_are_read_and_wrong_ones_are_named(keys, tmp_path):
    (saved := tmp_path / "saved").write_text(
        (keys / "old.pub").read_text(), "utf-8-sig", newline="\r\n"
    )
    assert read_public_key(saved).name == read_signing_key(keys / "old.pem").public.name
    with pytest.raises(TallyardError, match="not an Ed25519 public key"):
        read_public_key(keys / "old.pem")
    with pytest.raises(TallyardError, match="not an unencrypted Ed25519 private key"):
        read_signing_key(keys / "old.pub")
