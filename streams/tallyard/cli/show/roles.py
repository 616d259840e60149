"""`role list`."""

from collections.abc import Iterator

from rich.text import Text

from tallyard.cli.output import human_amount
from tallyard.cli.show.parts import grid, heading, line, short_names
from tallyard.history import views

_AMOUNTS = ("guarantee", "limit", "used", "lent", "borrowed", "waiting")


def show_roles(view: views.RolesView) -> None:
    heading("Roles", view)
    rows = [row for role in view.roles for row in _rows(role, "", "")]
    if rows:
        numbers = ["weight", *_AMOUNTS, "claims waiting"]
        grid(["role", "weight", "resource", *numbers[1:]], rows, right=numbers)
    else:
        line("  No role is set or in use.")
    for warning in view.warnings:
        line(f"Warning: {warning}", "yellow")


def _rows(role: views.RoleView, branch: str, stem: str) -> Iterator[list[object]]:
    """A row for each resource of the role; then its children."""
    columns = [getattr(role, column).amounts for column in _AMOUNTS]
    names = short_names(sorted({name for amounts in columns for name in amounts}))
    for number, name in enumerate(names or [""]):
        cells = [human_amount(name, each[name]) if name in each else "-" for each in columns]
        if number:
            yield [Text(stem + "│" * bool(role.children)), "", names[name], *cells, ""]
        else:
            label = branch + role.role.rpartition("/")[2]
            yield [label, str(role.weight), names.get(name, ""), *cells, role.waiting_claims or ""]
    for child in role.children:
        last = child is role.children[-1]
        yield from _rows(
            child, stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  ")
        )
