"""What makes claims a job, and how a run ended. `schemas/` documents each field."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tallyard.model.values import Name, Text, Value, excerpt

MAX_TASKS = 10_000
MAX_TAIL_LENGTH = 4096
DEFAULT_RESTARTS = 3

FilePath = Annotated[str, Meta(min_length=1, max_length=4096)]
Tail = Annotated[str, Meta(max_length=MAX_TAIL_LENGTH)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]
TaskCount = Annotated[int, Meta(ge=1, le=MAX_TASKS)]

EndState = Literal[
    "succeeded",
    "failed",
    "not_started",
    "cancelled",
    "time_limit",
    "revoked",
    "node_lost",
    "dependency_failed",
]


class Job(Value, frozen=True, kw_only=True):
    """A job has one task or, as an array, many. A task is one claim or one gang."""

    name: Name
    index: Index | None = None
    tasks: TaskCount = 1
    max_running: TaskCount | None = None
    after: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()
    max_restarts: Annotated[int, Meta(ge=0, le=1_000_000)] = DEFAULT_RESTARTS
    submission: Name | None = None
    directory: FilePath | None = None
    output: FilePath | None = None
    env: dict[str, str] = field(default_factory=dict)
    tails: bool = True

    def __post_init__(self) -> None:
        if self.index is None and self.tasks > 1:
            raise ValueError("give each of several `tasks` an `index`")
        for name, path in (("directory", self.directory), ("output", self.output)):
            if path is not None and (not path.startswith("/") or "\0" in path):
                raise ValueError(f"`{name}` must be an absolute path")
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise ValueError(f"`env`: {excerpt(name)} cannot be set in an environment")


class Files(Value, frozen=True, kw_only=True):
    stdout: FilePath
    stderr: FilePath


class Outcome(Value, frozen=True, kw_only=True):
    status: Annotated[int, Meta(ge=0, le=255)] | None = None
    signal: Annotated[int, Meta(ge=1, le=127)] | None = None
    started: bool = True
    lost: bool = False
    finished: bool = False
    detail: Text = ""
    stdout: Tail = ""
    stderr: Tail = ""
    files: Files | None = None

    @property
    def failed(self) -> bool:
        return bool(self.status or self.signal or self.lost or not self.started)


class Rendezvous(Value, frozen=True, kw_only=True):
    size: int
    address: str
    port: int | None = None


def task_name(job: str, index: int | None) -> str:
    return job if index is None else f"{job}_{index}"
