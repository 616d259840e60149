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
from tallyard.reporter.users import User

T = TypeVar("T")
_NAME_LENGTH = 80
_SAVE_EVERY = 1000
_CARDS = "cards.json"


class RunRecord(msgspec.Struct, kw_only=True):
    id: str
    claim: str
    seq: int
    """Of its bind."""
    attempt: int | None = None
    """None if the first release started it: `process` is then the command, with no shepherd."""
    is_job: bool = False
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

    def reports_of(self, run_id: str) -> Path:
        return self.directory / "runs" / f"{run_id}.reports"

    def save(self, record: RunRecord) -> None:
        _write(self.path_of(record.id), record)

    def drop(self, record: RunRecord) -> None:
        self.path_of(record.id).unlink(missing_ok=True)
        self.reports_of(record.id).unlink(missing_ok=True)

    def cards(self) -> tuple[devices.Devices | None, bool]:
        """As last seen, and whether the machine has rebooted since."""
        path = self.directory / _CARDS
        if not path.exists():
            return None, False
        boot, found = _read(path, tuple[str, devices.Devices])
        return found, boot != boot_id()

    def save_cards(self, found: devices.Devices) -> None:
        _write(self.directory / _CARDS, (boot_id(), found))

    def sandbox(self, claim: str, seq: int, user: User | None = None) -> Path:
        work = self.directory / "work" if user is None else self._folder_of(user)
        return work / f"{seq}-{file_name(claim)}"

    def _folder_of(self, user: User) -> Path:
        """Beside the agent's own directory, which no user may enter."""
        users = self.directory.with_name(f"{self.directory.name}+users")
        users.mkdir(exist_ok=True)
        users.chmod(0o711)
        (folder := users / str(user.uid)).mkdir(0o700, exist_ok=True)
        os.chown(folder, user.uid, user.gid)
        return folder


def file_name(text: str) -> str:
    return quote(text, safe="")[:_NAME_LENGTH]


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TallyardError(
            f"{path} is damaged ({error}); remove it, and the agent starts without what it recorded"
        ) from None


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
