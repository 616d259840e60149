import gzip
import io
import json
import random

import avro.datafile
import avro.io
import cramjam
import fastavro
import pytest

from tallyard.audit.files import audit_files, audit_records
from tallyard.errors import TallyardError
from tallyard.formats.journal_file import read_journal, write_journal
from tallyard.formats.json_form import record_from_json, to_json
from tests.support.journals import random_rounds, resealed, rounds, saved, tallyard
from tests.support.rounds import claim, node


@pytest.fixture
def records():
    return list(random_rounds(4, 120)[:25])


@pytest.mark.parametrize("name", ["j.jsonl", "j.avro", "j.jsonl.gz", "j.avro.gz"])
def test_what_is_written_is_read_whatever_the_file_is_called_later(tmp_path, records, name):
    assert list(read_journal(saved(tmp_path / name, records).rename(tmp_path / "x"))) == records


def test_the_reference_implementation_reads_a_container(tmp_path, records):
    with saved(tmp_path / "j.avro", records).open("rb") as file:
        read = list(avro.datafile.DataFileReader(file, avro.io.DatumReader()))
    assert [(r["seq"], r["hash"]) for r in read] == [(r.seq, r.hash) for r in records]


def container(schema, codec, data, count):
    out, sync = io.BytesIO(b"Obj\x01"), b"s" * 16
    out.seek(4)
    metadata = {"avro.schema": schema.encode(), "avro.codec": codec}
    fastavro.schemaless_writer(out, {"type": "map", "values": "bytes"}, metadata)
    out.write(sync)
    fastavro.schemaless_writer(out, "long", count)
    fastavro.schemaless_writer(out, "bytes", data)
    return out.getvalue() + sync


def repacked(path, codec, pack):
    with path.open("rb") as file:
        reader = fastavro.block_reader(file)
        [block] = reader
    data = bytes(pack(block.bytes_.getvalue()))
    return container(reader.metadata["avro.schema"], codec, data, block.num_records)


PACKERS = {
    b"null": bytes,
    b"zstandard": cramjam.zstd.compress,
    b"snappy": lambda data: bytes(cramjam.snappy.compress_raw(data)) + b"\0" * 4,
}


@pytest.mark.parametrize("codec", PACKERS)
def test_other_codecs_are_read_but_not_beyond_the_limit(tmp_path, monkeypatch, codec):
    records = rounds(*[(0, node("n", {"cpu": 1}, labels={"a": "b" * 500}))] * 8)
    path = saved(tmp_path / "j.avro", records)
    path.write_bytes(repacked(path, codec, PACKERS[codec]))
    assert list(read_journal(path)) == records
    monkeypatch.setattr("tallyard.formats.avro_container.MAX_BLOCK_BYTES", 2000)
    with pytest.raises(TallyardError, match="block 1: damaged Avro"):
        list(read_journal(path))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(line), sort_keys=True) for line in text.splitlines()
        ).encode(),
    ],
)
def test_a_file_as_people_save_it_has_the_same_head(tmp_path, records, save):
    path = saved(tmp_path / "j", records)
    path.write_bytes(save(path.read_text()))
    verdict = audit_files([path])
    assert (verdict.fault, verdict.head) == (None, records[-1].hash)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(claim("a", {"cpu": 1})), "j:1: this is an event or a command"),
        ('\n{\n  "format": 1', "j:2: a journal has one record a line"),
        ('{"format": 99}', "upgrade Tallyard"),
        ("name,cpu", "j:1: not a journal record"),
    ],
)
def test_the_wrong_file_is_refused_in_plain_words(tmp_path, text, words):
    (tmp_path / "j").write_text(text)
    with pytest.raises(TallyardError, match=words):
        list(read_journal(tmp_path / "j"))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, records):
    def failing():
        yield records[0]
        raise TallyardError("the broker went away")

    path = saved(tmp_path / "j", records)
    with pytest.raises(TallyardError):
        write_journal(path, failing())
    assert list(tmp_path.iterdir()) == [path] and list(read_journal(path)) == records


def test_export_converts_and_joins_and_never_writes_over_rounds_that_it_lacks(tmp_path, records):
    old, new = saved(tmp_path / "old.avro", records[:10]), saved(tmp_path / "new", records[8:])
    with pytest.raises(TallyardError, match="holds rounds that this export has not"):
        tallyard("export", old, "--journal", new)
    assert list(read_journal(old)) == records[:10]
    assert records[-1].hash in tallyard("export", old, "--archive", old, "--journal", new)
    assert list(read_journal(old)) == records
    printed = tallyard("export", "--journal", "-", stdin=old.read_bytes())
    assert [*map(record_from_json, printed.splitlines())] == records


def damaged(data, chance):
    at, size = chance.randrange(len(data)), chance.choice([1, 1, 2, 9, 200])
    flipped = bytes([data[at] ^ 1 << chance.randrange(8)])
    middle = chance.choice([b"", flipped, chance.randbytes(size), b"\xff" * size, data[:size]])
    return data[:at] + middle + data[at + len(middle or "x") :] * (chance.random() < 0.9)


@pytest.mark.parametrize("form", ["jsonl", "gzip", "deflate", *PACKERS])
def test_damage_gives_a_verdict_and_never_passes_a_changed_round(tmp_path, records, form):
    path = saved(tmp_path / ("j" if form in ("jsonl", "gzip") else "j.avro"), records[:8])
    whole = repacked(path, form, PACKERS[form]) if form in PACKERS else path.read_bytes()
    whole = gzip.compress(whole, mtime=0) if form == "gzip" else whole
    # The schema is most of a small container, and a damaged one is slow to compile.
    body = whole.index(whole[-16:]) if path.suffix else 0
    chance, faults = random.Random(1), 0
    for number in range(36):
        kept = body * bool(number % 12)
        path.write_bytes(whole[:kept] + damaged(whole[kept:], chance))
        if (verdict := audit_files([path])).sound:
            assert list(read_journal(path)) == records[: verdict.rounds]
        faults += not verdict.sound
    assert faults > 24


def test_resealed_nonsense_gives_a_verdict(records):
    """Each change gets past the reader and the hashes, to the ledger and the engine."""

    def leaves(value):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part) if isinstance(part, dict | list) else [(value, key)]

    chance, faults = random.Random(2), 0
    for _ in range(80):
        at = chance.randrange(1, len(records))
        fields = json.loads(to_json(records[at]))
        owner, key = chance.choice(list(leaves(fields)))
        values = ["", "n0", "c1", "lent"] if isinstance(owner[key], str) else [0, -1, 7, 2**62]
        owner[key] = chance.choice(values)
        fields["engine"] += chance.randrange(2)
        try:
            forged = [*records[:at], record_from_json(json.dumps(fields)), *records[at + 1 :]]
        except TallyardError:
            continue
        faults += not audit_records(resealed(forged[: at + 3])).sound
    assert faults > 15
