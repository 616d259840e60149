"""Pieces that several views share."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tallyard.cli.output import console
from tallyard.formats.human import (
    brief,
    device_numbers,
    human_amount,
    human_duration,
    human_time,
    plain,
)
from tallyard.history import views
from tallyard.model.quantities import UNIT

T = TypeVar("T")

MARK_STYLES = {
    ".": "dim",
    "#": "green",
    "L": "cyan",
    "%": "yellow",
    "p": "blue",
    "r": "magenta",
    "h": "magenta",
    "x": "bold red",
}


def heading(title: str, view: views.AsOf, name_pool: bool = True) -> None:
    pool = f"pool {plain(view.pool)}, " * name_pool
    when = f"  {pool}round {view.round}, {human_time(view.time)}"
    if view.now - view.time >= 1000:
        when += f"; no round in the {human_duration(view.now - view.time)} since"
    console.print(Text.assemble((plain(title), "bold"), (when, "dim")), soft_wrap=True)


def facts(rows: Iterable[tuple[str, object]]) -> None:
    """Names and values. Those with no value are left out."""
    shown = [(name, value) for name, value in rows if value not in ("", None)]
    width = max((len(name) for name, _ in shown), default=0)
    for name, value in shown:
        line = Text.assemble((f"  {name:<{width}}  ", "dim"), plain(value))
        console.print(line, soft_wrap=True)


def section(title: str, note: str = "") -> None:
    console.print()
    console.print(Text.assemble((plain(title), "bold"), (f"  {note}" if note else "", "dim")))


def show_each(found: Iterable[T], show: Callable[[T], None], apart: bool) -> None:
    for number, view in enumerate(found):
        if number and apart:
            console.print()
        show(view)


def line(text: str, style: str = "") -> None:
    console.print(Text(plain(text), style), soft_wrap=True)


def grid(
    columns: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[str] = ()
) -> None:
    """An indented table. A column that is empty in every row is left out."""
    cells, numeric = list(rows), set(right)
    kept = [n for n in range(len(columns)) if any(row[n] != "" for row in cells)]
    shown = Table(box=None, pad_edge=False, header_style="dim", show_header=any(columns))
    for name in map(columns.__getitem__, kept):
        shown.add_column(
            Text(name), justify="right" if name in numeric else "left", overflow="fold"
        )
    for row in cells:
        shown.add_row(*(_cell(row[n]) for n in kept))
    for segments in console.render_lines(Padding.indent(shown, 2), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        text.rstrip()
        console.print(text, soft_wrap=True)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text(f"{value:,}" if type(value) is int else plain(value))


def amount(resource: str, number: views.Number | None) -> str:
    return "" if number is None else human_amount(resource, round(number * UNIT))


def resource_table(rows: Sequence[views.ResourceUse]) -> None:
    optional = {name: any(getattr(row, name) for row in rows) for name in ("lent", "offered")}
    columns = ["physical", "bound", "lent", "offered", "free", "used"]
    columns += ["scavenged supply", "scavenged bound"]
    columns = [name for name in columns if optional.get(name, True)]

    def cell(row: views.ResourceUse, column: str) -> str:
        number = getattr(row, column.replace(" ", "_"))
        if number is None or (not number and column.startswith("scavenged")):
            return "-"
        part = (
            f" ({number / row.physical:.0%})"
            if column in ("bound", "used") and row.physical
            else ""
        )
        return amount(row.resource, number) + part

    cells = ([row.resource, *(cell(row, column) for column in columns)] for row in rows)
    grid(["resource", *columns], cells, right=columns)


def claim_table(rows: Sequence[views.ClaimRow], now: int) -> None:
    columns = ["claim", "state", "for", "role", "tier", "priority", "resources", "devices"]
    ranked = any(row.priority for row in rows)
    grid(
        [*columns, "scavenged", "throttled to"],
        (
            [
                row.claim,
                row.state,
                human_duration(now - row.since),
                row.role,
                row.tier or "",
                row.priority if ranked else "",
                brief(row.resources) or "nothing",
                device_numbers(row.devices),
                brief(row.scavenged),
                brief(row.throttled_to),
            ]
            for row in rows
        ),
        right=("for", "priority"),
    )


def pairs_text(pairs: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(pairs.items()))
