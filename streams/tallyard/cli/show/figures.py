"""`report` and `replay`."""

import csv
import sys
from collections.abc import Callable, Sequence

from tallyard.cli.output import human_duration, human_time, plain
from tallyard.cli.show.parts import grid, line, section, short_names
from tallyard.formats.json_form import to_json
from tallyard.history import views

_FORMULA_STARTS = ("=", "+", "-", "@")


def show_report(report: views.Report) -> None:
    line(f"Pool {report.pool}, {_span(report)}", "bold")
    devices = short_names(report.total.hours_by_device)
    columns = ["bound", *(f"{name} hours" for name in devices.values()), "cpu hours"]
    columns += ["mean wait", "median", "p99", "longest", "revoked", "withdrawn", "waiting"]

    def cells(row: views.Figures) -> list[object]:
        waits = (row.wait_mean_ms, row.wait_p50_ms, row.wait_p99_ms, row.wait_max_ms)
        held = [*(row.hours_by_device.get(name, 0) for name in devices), row.cpu_hours]
        counts = (row.revoked, row.withdrawn, row.waiting)
        return [row.bound, *map(_hours, held), *map(_duration, waits), *(n or "" for n in counts)]

    rows = [[row.role, row.tier, *cells(row)] for row in report.rows]
    grid(["role", "tier", *columns], [*rows, ["(all)", "", *cells(report.total)]], right=columns)


def print_csv(reports: Sequence[views.Report]) -> None:
    figures = [name for name in views.Figures.__struct_fields__ if name != "hours_by_device"]
    devices = sorted({name for report in reports for name in report.total.hours_by_device})
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["pool", "role", "tier", *figures, *(f"hours:{plain(n)}" for n in devices)])
    for report in reports:
        for row in report.rows:
            names = map(_as_text, (report.pool, row.role, row.tier))
            held = (row.hours_by_device.get(name, 0.0) for name in devices)
            out.writerow([*names, *(getattr(row, name) for name in figures), *held])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" * name.lstrip().startswith(_FORMULA_STARTS) + plain(name)


def show_comparison(view: views.Comparison) -> None:
    changed = ", ".join(
        f"{k}={to_json(v).decode().strip(chr(34))}" for k, v in view.changed.items()
    )
    under = f"with {changed}" if changed else "with nothing changed"
    line(f"Pool {view.pool}, {_span(view.recorded.report)}, replayed {under}", "bold")
    sides = {"recorded": view.recorded, "unchanged": view.unchanged, "replayed": view.replayed}
    if is_exact := not view.changed or view.unchanged == view.recorded:
        del sides["unchanged"]
    *_, before, after = sides.values()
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
    _show_roles(before, after)


def _show_roles(*sides: views.Outcome) -> None:
    before, after = ({(row.role, row.tier): row for row in side.report.rows} for side in sides)
    if len(keys := sorted(before.keys() | after.keys())) < 2:
        return

    def both(key: tuple[str, str], field: str, form: Callable[..., str]) -> str:
        old, new = (form(getattr(side.get(key), field, None)) for side in (before, after))
        return old if old == new else f"{old} -> {new}"

    section("By role")
    fields = [("bound", _count), ("device_hours", _hours), ("wait_mean_ms", _duration)]
    fields += [("wait_p99_ms", _duration), ("revoked", _count)]
    columns = ["bound", "device-hours", "mean wait", "p99 wait", "revoked"]
    rows = ([*key, *(both(key, *field) for field in fields)] for key in keys)
    grid(["role", "tier", *columns], rows, right=columns)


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
