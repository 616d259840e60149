"""What commands print. Users' text stays text: no markup, and no escape codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallyard.formats.human import (
    plain,
)
from tallyard.formats.json_form import to_json

_QUIET_S, _TERMINAL_EVERY_S, _LOG_EVERY_S = 2.0, 0.2, 10.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit without a word.


def _console(stderr: bool) -> Console:
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 200)  # In a pipe, a folded name cannot be searched for.
    return made


console, errors = _console(stderr=False), _console(stderr=True)


def print_json(value: object) -> None:
    """Prints one line at once. `value` may hold messages and resources."""
    sys.stdout.buffer.write(to_json(value) + b"\n")
    sys.stdout.buffer.flush()


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A column of numbers is aligned right."""
    cells = list(rows)
    shown = Table(box=None, pad_edge=False, header_style="dim")
    for index, name in enumerate(columns):
        numeric = all(isinstance(row[index], int | float) for row in cells)
        shown.add_column(Text(plain(name)), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        shown.add_row(*(Text(f"{cell:,}" if type(cell) is int else plain(cell)) for cell in row))
    if title:
        console.print(plain(title), style="bold")
    console.print(shown)


@contextmanager
def progress(
    unit: str, total: int | None = None, quiet: bool = False
) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts work done. A long run reports the count on standard error."""
    on_terminal = sys.stderr.isatty()
    start = monotonic()
    done, due, shown = 0, start + (_QUIET_S if on_terminal else _LOG_EVERY_S), False

    def advance(count: int = 1) -> None:
        nonlocal done, due, shown
        done += count
        if not quiet and (now := monotonic()) >= due:
            due, shown = now + (_TERMINAL_EVERY_S if on_terminal else _LOG_EVERY_S), True
            of = f" of {total:,}" if total else ""
            line = f"{done:,}{of} {unit}, {done / (now - start):,.0f} a second"
            sys.stderr.write(f"\r{line}\x1b[K" if on_terminal else f"{line}\n")
            sys.stderr.flush()

    try:
        yield advance
    finally:
        if shown and on_terminal:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
