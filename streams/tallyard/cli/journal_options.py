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
from tallyard.history.journal import Journal, NoRound
from tallyard.jobs.names import with_nearest
from tallyard.kafka.connection import Connection

ClaimName = Annotated[str, typer.Argument(help="A claim, a gang, a job or an array's task.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Pool = Annotated[
    str | None, typer.Option("--pool", help="The pool; needed only if several could be meant.")
]
At = Annotated[
    str | None,
    typer.Option(
        "--at",
        metavar="TIME|SEQ",
        help="A past moment: 02:10 (UTC), an ISO time, '15m ago', +90s, or a round's number.",
    ),
]
Archives = Annotated[
    list[str] | None,
    typer.Option(
        "--archive",
        metavar="FILE",
        help="A file from `tallyard archive`; may be repeated, oldest first.",
    ),
]
_Files = Annotated[
    list[str] | None,
    typer.Option(
        "--journal",
        metavar="FILE",
        help="Read this journal file instead of Kafka; - is standard input.",
    ),
]


def with_journal(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `journal: Journal` with the options that make one."""

    @wraps(command)
    def run(kafka: Connection, files: _Files, archives: Archives, **given: Any) -> None:
        with readable_twice([*(archives or ()), *(files or ())]) as paths:
            journal = Journal(None if files else kafka, paths)
            try:
                command(journal=journal, **given)
            except NoRound as error:
                if (pool := given.get("pool")) is None or pool in (pools := journal.ledgers()):
                    raise
                raise NoRound(with_nearest(str(error), pool, pools)) from None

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
