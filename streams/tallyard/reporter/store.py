"""What the agent keeps on disk, so that a restart loses no run and repeats none."""

import fcntl
import os
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from tallyard.errors import TallyardError
from tallyard.model.values import Devices
from tallyard.reporter import devices
from tallyard.reporter.processes import Identity, boot_id

T = TypeVar("T")
_NAME_LENGTH = 80
_SAVE_EVERY = 1000
_CARDS = "cards.json"


class RunRecord(msgspec.Struct, kw_only=True):
    id: str
    claim: str
    seq: int
    """Of its bind."""
    boot: str
    process: Identity
    cgroup: str | None = None
    whole_devices: Devices = {}
    ports: list[list[int]] = []
    cap: int | None = None
    kill_at: float | None = None
    """Once it has been asked to stop: when, by this machine's clock, it is killed."""
    held: bool = True
    """False once the pool has ended the claim. Its name may then be another claim's."""


class Position:
    """How far a topic has been dealt with; None before the first start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.value = _read(path, int) if path.exists() else None

    def set(self, value: int) -> None:
        if value != self.value:
            _write(self._path, value)
            self.value = value

    def set_now_and_then(self, value: int) -> None:
        """For messages that are safe to read twice."""
        if value - (self.value or 0) >= _SAVE_EVERY:
            self.set(value)


class Store:
    """One agent at a time may have it open."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.directory / "runs").mkdir(exist_ok=True)
        self._lock = (self.directory / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise TallyardError(f"another `tallyard node` is using {directory}") from None
        try:
            self.commands = Position(self.directory / "commands-seq")
            self.claims = Position(self.directory / "claims-offset")
        except TallyardError:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def runs(self) -> list[RunRecord]:
        records = [_read(path, RunRecord) for path in self.directory.glob("runs/*.json")]
        return sorted(records, key=lambda record: record.seq)

    def path_of(self, run_id: str) -> Path:
        return self.directory / "runs" / f"{run_id}.json"

    def save(self, record: RunRecord) -> None:
        _write(self.path_of(record.id), record)

    def drop(self, record: RunRecord) -> None:
        self.path_of(record.id).unlink(missing_ok=True)

    def cards(self) -> devices.Devices | None:
        """As last seen, unless the machine has rebooted: it may have been rebuilt."""
        path = self.directory / _CARDS
        if not path.exists():
            return None
        boot, found = _read(path, tuple[str, devices.Devices])
        return found if boot == boot_id() else None

    def save_cards(self, found: devices.Devices) -> None:
        _write(self.directory / _CARDS, (boot_id(), found))

    def sandbox(self, claim: str, seq: int) -> Path:
        return self.directory / "work" / f"{seq}-{file_name(claim)}"


def file_name(text: str) -> str:
    return quote(text, safe="")[:_NAME_LENGTH]


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TallyardError(f"{path} is damaged ({error}); remove it to go on without") from None


def _write(path: Path, value: object) -> None:
    """All or nothing, even if the power fails."""
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(value))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
