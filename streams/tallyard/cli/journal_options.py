"""The options that every command which reads the journal shares."""

import inspect
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Any, get_type_hints

import typer

from tallyard.cli.options import with_connection
from tallyard.history.journal import Journal
from tallyard.kafka.connection import Connection

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Pool = Annotated[str | None, typer.Option("--pool", help="Needed only where pools differ.")]
At = Annotated[
    str | None,
    typer.Option(
        "--at",
        metavar="TIME|SEQ",
        help="As it was then: 02:10 (UTC), an ISO time, '15m ago', +90s, or a round's number.",
    ),
]
Archives = Annotated[
    list[str] | None,
    typer.Option("--archive", metavar="FILE", help="Rounds trimmed from the topics; oldest first."),
]
_Files = Annotated[
    list[str] | None,
    typer.Option("--journal", metavar="FILE", help="Read this file (- for input), not the topics."),
]


def with_journal(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `journal: Journal` with the options that make one."""

    @wraps(command)
    def run(kafka: Connection, files: _Files, archives: Archives, **given: Any) -> None:
        with readable_twice([*(archives or ()), *(files or ())]) as paths:
            command(journal=Journal(None if files else kafka, paths), **given)

    hints = get_type_hints(command, include_extras=True)
    added = {"kafka": Connection, "files": _Files, "archives": Archives}
    parameters = [
        parameter.replace(annotation=hints[name])
        for name, parameter in inspect.signature(command).parameters.items()
        if name != "journal"
    ] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in added.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_connection(run)


@contextmanager
def readable_twice(paths: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Some commands go through the journal again, so what comes from a pipe is copied."""
    with ExitStack() as stack:
        copies = {}
        for path in {path for path in paths if path == "-" or Path(path).is_fifo()}:
            copy = stack.enter_context(NamedTemporaryFile(prefix="piped-journal-"))
            source = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            shutil.copyfileobj(source, copy)
            copy.flush()
            copies[path] = copy.name
        yield tuple(copies.get(path, path) for path in paths)
