"""Audits records from files, or from memory."""

from collections.abc import Iterable

from tallyard.audit.auditor import Auditor
from tallyard.audit.verdict import Unsound, Verdict
from tallyard.formats.avro_container import Unreadable
from tallyard.formats.journal_file import read_placed
from tallyard.formats.text import Path, name_of
from tallyard.model.record import Record


def audit_files(paths: Iterable[Path], auditor: Auditor | None = None) -> Verdict:
    """The files are consecutive parts of one journal, the oldest first. They may overlap."""
    auditor = auditor or Auditor()
    try:
        follow_files(auditor, paths)
        auditor.finish()
    except Unsound as unsound:
        return auditor.verdict(unsound.fault)
    return auditor.verdict(None)


def audit_records(records: Iterable[Record], auditor: Auditor | None = None) -> Verdict:
    auditor = auditor or Auditor()
    try:
        for number, record in enumerate(records, 1):
            auditor.follow(record, f"record {number}")
        auditor.finish()
    except Unsound as unsound:
        return auditor.verdict(unsound.fault)
    return auditor.verdict(None)


def follow_files(auditor: Auditor, paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            with auditor.part(auditor.pools, name_of(path)):
                for place, record in read_placed(path, strict=True):
                    auditor.follow(record, place)
        except Unreadable as damage:
            if damage.round is not None:
                raise Unsound("chain", *damage.round, damage.reason, damage.place) from None
            raise auditor.unreadable(damage.place, damage.reason) from None
