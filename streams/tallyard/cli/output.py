"""What commands print. Users' text stays text: no markup, and no escape codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from time import monotonic

from msgspec.structs import asdict
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tallyard.formats.json_form import to_json
from tallyard.model.commands import AnyCommand
from tallyard.model.ports import port_ranges
from tallyard.model.quantities import UNIT, as_number
from tallyard.model.resources import Resources

_BYTE_RESOURCES = ("memory", "disk", "ephemeral-storage", "hugepages-")
_TIME_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))
_YEAR_2000_MS, _YEAR_9999_MS = 946_684_800_000, 253_370_764_800_000
_QUIET_S, _TERMINAL_EVERY_S, _LOG_EVERY_S = 2.0, 0.2, 10.0
_COMMAND_FIELDS = {
    "claim": "{}",
    "offer": "{}",
    "framework": "of {}",
    "node": "on {}",
    "resources": "({})",
    "devices": "devices {}",
    "tier": "{}",
    "reason": "- {}",
    "detail": "- {}",
    "gainer": "for {}",
    "topic": "at {}",
    "partition": "partition {}",
    "offset": "offset {}",
}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit without a word.


def _console(stderr: bool) -> Console:
    made = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = max(made.width, 200)  # In a pipe, a folded name cannot be searched for.
    return made


console, errors = _console(stderr=False), _console(stderr=True)


def plain(value: object) -> str:
    """Spells out control characters, so that a name can neither move the cursor nor end a line."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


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


def human_amount(resource: str, thousandths: int) -> str:
    """`1.5Gi` for bytes, to two decimals; otherwise the exact number."""
    if resource.startswith(_BYTE_RESOURCES):
        for power, suffix in ((50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if abs(thousandths) >= UNIT << power:
                return f"{thousandths / (UNIT << power):.2f}".rstrip("0").rstrip(".") + suffix
    return str(as_number(thousandths))


def human_resources(resources: Resources) -> str:
    parts = [f"{plain(name)} {human_amount(name, amount)}" for name, amount in resources.items]
    if resources.ports:
        ranges = port_ranges(resources.ports)
        parts.append("ports " + ",".join(f"{a}-{b}" if a < b else str(a) for a, b in ranges))
    return ", ".join(parts) or "nothing"


def human_duration(ms: int) -> str:
    """The two largest units, as in `2h 5m`."""
    if ms < 1000:
        return f"{ms}ms"
    parts: list[str] = []
    for suffix, length in _TIME_UNITS:
        count, ms = divmod(ms, length)
        if count or parts:
            parts.append(f"{count}{suffix}" if count else "")
    return " ".join(parts[:2]).strip()


def human_time(ms: int) -> str:
    """A date in UTC; or, for a simulated clock that began at 0, the time since then."""
    if not _YEAR_2000_MS <= ms < _YEAR_9999_MS:
        return f"+{human_duration(ms)}"
    return datetime.fromtimestamp(ms // 1000, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def human_command(command: AnyCommand) -> str:
    """One line, safe to print."""
    fields = asdict(command)
    if "resources" in fields:
        fields["resources"] = human_resources(fields["resources"])
    if devices := fields.get("devices"):
        fields["devices"] = " ".join(",".join(map(str, numbers)) for numbers in devices.values())
    if structured := [d.device for each in fields.get("allocations", ()) for d in each.devices]:
        fields["devices"] = " ".join(filter(None, (fields["devices"], ",".join(structured))))
    given = [name for name in _COMMAND_FIELDS if fields.get(name) not in (None, "")]
    words = " ".join(_COMMAND_FIELDS[name].format(fields[name]) for name in given)
    kind = command.__struct_config__.tag
    return plain(f"{human_time(command.time)} {command.pool} #{command.seq} {kind} {words}")
