import gzip
import json
import multiprocessing
import random

import pytest
from msgspec.structs import replace

from tallyard.audit import decider
from tallyard.audit.files import audit_records
from tallyard.errors import TallyardError
from tallyard.model.record import ENGINE_VERSION
from tests.support.journals import (
    changed,
    random_rounds,
    resealed,
    rounds,
    rows,
    saved,
    tallyard,
    tallyard_json,
)
from tests.support.rounds import GPU, claim, node, release

MACHINE = {"cpu": 8, GPU: 2}


def history(pool="default"):
    return rounds(
        (0, {"type": "pool", "placement": "binpack"}, node("n1", MACHINE), node("n2", MACHINE)),
        (10, claim("a", {"cpu": 2, GPU: 1})),
        (20, claim("b", {"cpu": 2, GPU: 1})),
        (30, release("a")),
        (40, claim("c", {"cpu": 1})),
        (50, release("b")),
        pool=pool,
    )


def with_bind(records, seq, /, **fields):
    return changed(records, seq, commands=(replace(records[seq - 1].commands[0], **fields),))


def fault_of(*arguments):
    fault = tallyard_json("audit", *arguments, status=1)["fault"]
    return fault["check"], fault["pool"], fault["round"]


def outcomes(verdict):
    return {check.name: check.outcome for check in verdict.checks}


def test_a_sound_journal_says_which_checks_ran_and_gives_its_head(tmp_path):
    records = history()
    assert rows(tallyard("audit", saved(tmp_path / "j", records))) == [
        "chain passed 6 rounds in order, each sealed by its hash",
        "invariants passed 3 commands within the rules; sums counted again",
        "decisions passed 6 rounds decided again, alike",
        "snapshots skipped needs the topics",
        "commands skipped needs the topics",
        "inputs skipped needs the topics",
        "expect skipped without --expect HEAD, a cut tail goes unseen",
        "",
        f"Head: {records[-1].hash}",
        "Sound: 6 rounds of 1 pool.",
    ]


@pytest.mark.parametrize("name", ["j.jsonl", "j.avro"])
@pytest.mark.parametrize(
    ("tamper", "seq", "words"),
    [
        (lambda r: with_bind(r, 3, node="n2"), 3, "does not match its hash"),
        (lambda r: changed(r, 4, events=r[5].events), 4, "does not match its hash"),
        (lambda r: changed(r, 6, time=51), 6, "does not match its hash"),
        (lambda r: changed(r, 2, hash="0" * 64), 2, "does not match its hash"),
        (lambda r: r[:3] + r[4:], 4, "missing"),
        (lambda r: r[1:], 1, "missing"),
        (lambda r: r[:3] + r[2:], 3, "repeated"),
        (lambda r: r + r[:1], 1, "repeated"),
        (lambda r: [*r[:3], r[4], r[3], r[5]], 4, "out of order"),
    ],
)
def test_the_round_is_named(tmp_path, name, tamper, seq, words):
    printed = tallyard("audit", saved(tmp_path / name, tamper(history())), status=1)
    assert rows(printed)[-1].startswith(f"NOT SOUND: round {seq} of pool default: ")
    assert words in printed


@pytest.mark.parametrize("batch_bytes", [1, decider.BATCH_BYTES], ids=["apart", "in process"])
def test_a_forged_command_is_found_though_the_hashes_were_made_again(monkeypatch, batch_bytes):
    monkeypatch.setattr(decider, "BATCH_BYTES", batch_bytes)
    records = random_rounds(4, 120)
    assert audit_records(records).head == records[-1].hash
    forged = resealed(with_bind(history(), 3, node="n2"))
    # A later fault, which is met sooner, does not hide it.
    for later in (records[:0], history("east")[1:], rounds(*[(0,)] * 40, pool="east")):
        verdict = audit_records([*forged, *later])
        assert (verdict.fault.check, verdict.fault.round) == ("decisions", 3)
        assert 'with node "n2", where the engine gives "n1"' in verdict.fault.reason
        assert (verdict.fault.place, verdict.head) == ("record 3", forged[1].hash)
    assert not multiprocessing.active_children()


def of_another_version(records):
    return resealed([replace(record, engine=ENGINE_VERSION + 1) for record in records])


def test_another_versions_rounds_are_not_decided_again_and_the_verdict_says_so(tmp_path):
    path = saved(tmp_path / "j", of_another_version(with_bind(history(), 3, node="n2")))
    printed = rows(tallyard("audit", path))
    assert printed[2].startswith("decisions skipped 6 rounds not decided again: made by engine")
    assert printed[-1] == "Sound as far as checked: 6 rounds of 1 pool; incomplete: decisions."
    tallyard("audit", path, "--strict", status=1)


@pytest.mark.parametrize(
    ("forged", "words"),
    [
        ({"devices": {GPU: (0,)}}, "device 0 of nvidia.com/gpu is taken"),
        ({"node": "ghost"}, "no such claim or node"),
        ({"role": "other"}, "not what was asked for"),
        ({"seq": 9}, "2 was expected"),
    ],
)
def test_the_rules_hold_for_any_version(forged, words):
    fault = audit_records(of_another_version(with_bind(history(), 3, **forged))).fault
    assert (fault.check, fault.round) == ("invariants", 3)
    assert words in fault.reason


def test_the_release_that_can_decide_an_older_engines_rounds_is_named(monkeypatch):
    monkeypatch.setattr("tallyard.audit.decisions.ENGINE_VERSION", 99)
    verdict = audit_records(resealed([replace(record, engine=1) for record in history()]))
    [detail] = [check.detail for check in verdict.checks if check.name == "decisions"]
    assert detail.endswith("audit them with Tallyard 0.1.0 (commit 25d0d85)")


def test_deciding_goes_on_after_another_versions_rounds():
    records = resealed(changed(history(), 2, engine=ENGINE_VERSION + 1))
    assert outcomes(audit_records(records))["decisions"] == "partial"
    assert audit_records(resealed(with_bind(records, 5, node="n2"))).fault.round == 5


def test_a_field_that_the_hash_would_not_cover_is_refused(tmp_path):
    path = saved(tmp_path / "j", history())
    path.write_text(
        path.read_text().replace('"claim":"b","attempt"', '"x":1,"claim":"b","attempt"')
    )
    assert fault_of(path) == ("chain", "default", 3)


def test_a_file_cut_inside_a_line_names_that_round(tmp_path):
    path = saved(tmp_path / "j", [*history("east"), *history("west")])
    path.write_bytes(path.read_bytes()[:-30])
    assert fault_of(path) == ("chain", "west", 6)
    assert f"the line is cut short (at {path}:12)" in tallyard("audit", path, status=1)


def test_a_cut_container_or_gzip_file_names_the_first_round_that_is_lost(tmp_path):
    container = saved(tmp_path / "j.avro", history())
    container.write_bytes(container.read_bytes()[:-30])
    assert fault_of(container) == ("chain", None, 1)
    lines = saved(tmp_path / "j", history()).read_bytes().splitlines(keepends=True)
    packed = tmp_path / "j.gz"
    packed.write_bytes(gzip.compress(b"".join(lines[:4])) + gzip.compress(lines[4])[:30])
    assert fault_of(packed) == ("chain", "default", 5)


def test_expect_finds_a_tail_that_was_cut_or_rewritten(tmp_path):
    records = history()
    head = records[-1].hash
    cut = saved(tmp_path / "cut", records[:4])
    rewritten = saved(tmp_path / "rewritten", resealed(changed(records, 6, time=51)))
    assert tallyard_json("audit", cut)["sound"] and tallyard_json("audit", rewritten)["sound"]
    assert fault_of(cut, "--expect", head) == ("expect", "default", 5)
    assert fault_of(rewritten, "--expect", head)[:2] == ("expect", "default")
    grown = tallyard("audit", saved(tmp_path / "j", records), "--expect", records[3].hash[:16])
    assert "holds the expected head, and 2 rounds since" in grown
    with pytest.raises(TallyardError, match="is not a hash"):
        tallyard("audit", cut, "--expect", "abc")


def test_the_head_vouches_for_every_pool(tmp_path):
    east, west = history("east"), history("west")
    head = tallyard_json("audit", saved(tmp_path / "j", west + east))["head"]
    assert head == f"{east[-1].hash},{west[-1].hash}"
    cut = saved(tmp_path / "cut", west[:2] + east)
    assert fault_of(cut, "--expect", head) == ("expect", "west", 3)
    assert fault_of(saved(tmp_path / "gone", east), "--expect", head) == ("expect", None, None)


def test_parts_may_overlap_but_not_differ_or_leave_a_gap(tmp_path):
    records = history()
    first = saved(tmp_path / "first.avro", records[:4])
    assert tallyard_json("audit", first, saved(tmp_path / "a", records[2:]))["rounds"] == 6
    assert fault_of(first, saved(tmp_path / "b", records[5:])) == ("chain", "default", 5)
    other = resealed(changed(records, 4, time=31))[2:]
    assert fault_of(first, saved(tmp_path / "c", other)) == ("chain", "default", 4)


def test_an_empty_file_is_sound_unless_strict(tmp_path):
    path = saved(tmp_path / "j", [])
    assert "Sound, but empty" in tallyard("audit", path)
    tallyard("audit", path, "--strict", status=1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"oversubscription": {"estimator": "oracle"}}, "the estimator 'oracle' is not installed"),
        (
            {"oversubscription": {"estimator": "usage", "controller": "gentle"}},
            "the controller 'gentle' is not installed",
        ),
        ({"plugins": ["licences"]}, "plug-in 'licences' is not installed"),
    ],
)
def test_a_missing_extension_is_named_and_the_other_checks_still_run(tmp_path, settings, words):
    records = rounds((0, node("n1", MACHINE)), (1, {"type": "pool", **settings}), (2, release("a")))
    accepted = resealed(changed(records, 2, commands=()))  # As where it is installed.
    printed = tallyard("audit", saved(tmp_path / "j", accepted))
    assert "2 rounds not decided again: from round 2 of pool default on" in printed
    assert words in printed.replace('"', "'").replace("`", "'")
    assert rows(printed)[-1].startswith("Sound as far as checked")
    assert outcomes(audit_records(records))["decisions"] == "passed"


def test_what_simulate_prints_is_sound_whatever_it_was_given(tmp_path):
    lines = [json.dumps(node("n\x1b[2J", MACHINE)), "not json", '{"type": "claim"}', "[]"]
    lines += [json.dumps(claim("é", {"cpu": "0.0001"}, pool="default", id="x", time=5))] * 2
    (tmp_path / "events").write_text("\n".join(lines))
    (tmp_path / "j").write_text(tallyard("simulate", tmp_path / "events", "--json"))
    assert tallyard_json("audit", tmp_path / "j", "--strict")["rounds"] == 6


@pytest.mark.parametrize("seed", range(4))
def test_rich_histories_are_sound_and_any_lost_command_is_found(tmp_path, seed):
    records = random_rounds(seed, 120)
    for name in ("j.avro", "j.jsonl"):
        verdict = tallyard_json("audit", saved(tmp_path / name, records), "--strict")
        assert verdict["head"] == records[-1].hash
    assert audit_records(of_another_version(records)).sound
    victim = random.Random(seed).choice([record for record in records if record.commands])
    forged = resealed(changed(records, victim.seq, commands=victim.commands[:-1]))
    assert audit_records(forged).fault.round == victim.seq
