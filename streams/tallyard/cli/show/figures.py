"""`report` and `replay`."""

import csv
import sys
from collections.abc import Callable, Sequence

from tallyard.cli.show.parts import grid, line, section
from tallyard.formats.human import counted, human_duration, human_time, plain, short_names
from tallyard.formats.json_form import to_json
from tallyard.history import views

_FORMULA_STARTS = ("=", "+", "-", "@")


def show_report(report: views.Report, by: Sequence[str]) -> None:
    line(f"Pool {report.pool}, {_span(report)}", "bold")
    devices = short_names(report.total.hours_by_device)
    columns = ["bound", *(f"{name} hours" for name in devices.values()), "cpu hours"]
    columns += ["mean wait", "median", "p99", "longest", "revoked", "withdrawn", "waiting"]
    columns += ["succeeded", "failed", "not started"]

    def cells(row: views.Figures) -> list[object]:
        waits = (row.wait_mean_ms, row.wait_p50_ms, row.wait_p99_ms, row.wait_max_ms)
        held = [*(row.hours_by_device.get(name, 0) for name in devices), row.cpu_hours]
        counts = (
            row.revoked,
            row.withdrawn,
            row.waiting,
            row.succeeded,
            row.failed,
            row.not_started,
        )
        return [row.bound, *map(_hours, held), *map(_duration, waits), *(n or "" for n in counts)]

    rows = [[*(getattr(row, name) or "-" for name in by), *cells(row)] for row in report.rows]
    total = ["(all)", *[""] * (len(by) - 1), *cells(report.total)]
    grid([*by, *columns], [*rows, total], right=columns)
    for each in report.failing_nodes:
        line(f"  The last {each.starts} starts on node {each.node} failed: {each.cause}", "yellow")


def print_csv(reports: Sequence[views.Report], by: Sequence[str]) -> None:
    figures = [name for name in views.Figures.__struct_fields__ if name != "hours_by_device"]
    devices = sorted({name for report in reports for name in report.total.hours_by_device})
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["pool", *by, *figures, *(f"hours:{plain(n)}" for n in devices)])
    for report in reports:
        for row in report.rows:
            names = map(_as_text, (report.pool, *(getattr(row, name) for name in by)))
            held = (row.hours_by_device.get(name, 0.0) for name in devices)
            out.writerow([*names, *(getattr(row, name) for name in figures), *held])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" * name.lstrip().startswith(_FORMULA_STARTS) + plain(name)


def show_comparison(view: views.Comparison) -> None:
    changes = [f"{k}={to_json(v).decode().strip(chr(34))}" for k, v in view.changed.items()]
    for noun, count in (("role", len(view.roles)), ("window", len(view.windows))):
        changes += [f"{counted(count, noun)} of the policy"] * bool(count)
    changes += ["all else reset"] * view.pruned
    under = f"with {', '.join(changes) or 'nothing changed'}"
    line(f"Pool {view.pool}, {_span(view.recorded.report)}, replayed {under}", "bold")
    sides = {"recorded": view.recorded, "unchanged": view.unchanged, "replayed": view.replayed}
    if is_exact := not changes or view.unchanged == view.recorded:
        del sides["unchanged"]
    rows: list[list[object]] = []
    for title, measure, form in _MEASURES:
        if any(figures := [measure(side) for side in sides.values()]):
            rows.append([title, *map(form, figures), _change(figures[-2], figures[-1], form)])
    for title, count in (("on another node", view.moved), ("rejected", view.rejected)):
        rows += [[f"claims {title}", *[""] * (len(sides) - 1), count, ""]] * bool(count)
    grid([" ", *sides, "change"], rows, right=[*sides, "change"])
    if not is_exact:
        line("  A replay differs from the record even unchanged, as with offers or", "dim")
        line("  another engine version, so the change is from `unchanged` to `replayed`.", "dim")
    _show_roles(sides)


def _show_roles(sides: dict[str, views.Outcome]) -> None:
    """A column gives every side's figure, or the one figure that they share."""

    def compared(role: str, field: str, form: Callable[..., str]) -> str:
        figures = [form(getattr(side.by_role.get(role), field, None)) for side in sides.values()]
        return " -> ".join(figures if len({*figures}) > 1 else figures[:1])

    if roles := sorted({role for side in sides.values() for role in side.by_role}):
        section("By role", " -> ".join(sides))
        rows = ([role, *(compared(role, *each) for each in _OF_A_ROLE.values())] for role in roles)
        grid(["role", *_OF_A_ROLE], rows, right=_OF_A_ROLE)


def _span(report: views.Report) -> str:
    return f"{human_time(report.since)} to {human_time(report.until)}"


def _count(number: float | None) -> str:
    return f"{number or 0:,}"


def _hours(number: float | None) -> str:
    return f"{number:,.{1 if number >= 10 else 3}f}" if number else "-"


def _duration(ms: float | None) -> str:
    return "-" if ms is None else human_duration(int(ms))


def _percent(part: float | None) -> str:
    return "-" if part is None else f"{part:.2%}"


def _change(before: float | None, after: float | None, form: Callable[[float], str]) -> str:
    if before is None or after is None or before == after:
        return ""
    return ("+" if after > before else "-") + form(abs(after - before)).replace("%", " points")


def _best_linked(side: views.Outcome) -> float | None:
    return side.best_linked_binds / side.multi_device_binds if side.multi_device_binds else None


_OF_A_ROLE: dict[str, tuple[str, Callable[..., str]]] = {
    "bound": ("bound", _count),
    "waiting": ("waiting", _count),
    "mean wait": ("wait_mean_ms", _duration),
    "p99 wait": ("wait_p99_ms", _duration),
    "device-hours": ("device_hours", _hours),
    "revoked": ("revoked", _count),
}
_MEASURES: list[tuple[str, Callable[[views.Outcome], float | None], Callable[..., str]]] = [
    ("claims bound", lambda side: side.report.total.bound, _count),
    ("withdrawn while waiting", lambda side: side.report.total.withdrawn, _count),
    ("still waiting at the end", lambda side: side.report.total.waiting, _count),
    ("mean wait", lambda side: side.report.total.wait_mean_ms, _duration),
    ("median wait", lambda side: side.report.total.wait_p50_ms, _duration),
    ("99th-percentile wait", lambda side: side.report.total.wait_p99_ms, _duration),
    ("longest wait", lambda side: side.report.total.wait_max_ms, _duration),
    ("device-hours", lambda side: side.report.total.device_hours, _hours),
    ("device use", lambda side: side.device_use, _percent),
    ("best-linked device sets", _best_linked, _percent),
    ("revoked", lambda side: side.report.total.revoked, _count),
    ("device-hours of revoked runs", lambda side: side.report.total.lost_device_hours, _hours),
]
