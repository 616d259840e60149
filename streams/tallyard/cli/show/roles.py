"""`role list`."""

from collections.abc import Iterator

from rich.text import Text

from tallyard.cli.show.parts import grid, heading, line
from tallyard.formats.human import brief, human_amount, human_duration, short_names
from tallyard.history import views
from tallyard.model.events import selector_key

_AMOUNTS = ("guarantee", "limit", "used", "lent", "borrowed", "waiting")


def show_roles(view: views.RolesView) -> None:
    heading("Roles", view)
    amounts = [*_AMOUNTS[:3], *["remembered"] * bool(view.half_life_ms), *_AMOUNTS[3:]]
    rows = [row for role in view.roles for row in _rows(role, amounts, "", "")]
    if rows:
        numbers = ["weight", *amounts, "claims waiting", "time limit"]
        grid(["role", "weight", "resource", *numbers[1:], "guaranteed on"], rows, right=numbers)
    else:
        line("  No role is set or in use.")
    for name, used in view.remembered.items():
        line(f"  Remembered of {name}, which has no claims: {brief(used)}")
    for warning in view.warnings:
        line(f"Warning: {warning}", "yellow")


def _rows(
    role: views.RoleView, amounts: list[str], branch: str, stem: str
) -> Iterator[list[object]]:
    """A row for each resource of the role; then its children."""
    columns = [getattr(role, column).amounts for column in amounts]
    names = short_names(sorted({name for column in columns for name in column}))
    for number, name in enumerate(names or [""]):
        cells = [human_amount(name, each[name]) if name in each else "-" for each in columns]
        if number:
            yield [Text(stem + "│" * bool(role.children)), "", names[name], *cells, "", "", ""]
        else:
            label = branch + role.role.rpartition("/")[2]
            limit = human_duration(role.max_run_ms) if role.max_run_ms else ""
            rest = role.waiting_claims or "", limit, _confinement(role)
            yield [label, str(role.weight), names.get(name, ""), *cells, *rest]
    for child in role.children:
        last = child is role.children[-1]
        yield from _rows(
            child, amounts, stem + ("└─ " if last else "├─ "), stem + ("   " if last else "│  ")
        )


def _confinement(role: views.RoleView) -> str:
    parts = [f"{key}={'|'.join(values)}" for key, values in selector_key(role.selector)]
    if role.tolerations is not None:
        keys = ", ".join(each.key or "any taint" for each in role.tolerations)
        parts.append(f"tolerates {keys or 'no taint'}")
    return "; ".join(parts)
