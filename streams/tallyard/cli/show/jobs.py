"""`queue`."""

from collections.abc import Sequence

from tallyard.cli.show.parts import grid, line
from tallyard.formats.human import brief, human_duration, human_time
from tallyard.history.ended_jobs import EndedRow
from tallyard.history.queue import QueueRow
from tallyard.history.wording import some

MOST_ROWS = 500


def show_queue(rows: Sequence[QueueRow], now: int) -> None:
    if not rows:
        line("No job runs or waits.")
        return
    has_pools = len({row.pool for row in rows}) > 1
    cells = [
        [
            row.pool * has_pools,
            row.job + (f"_[{row.tasks}]" if row.tasks else ""),
            row.user or "",
            row.role,
            row.state,
            _duration(row.run_ms),
            _duration(row.left_ms),
            row.restarts or "",
            f"{row.members} x " * (row.members > 1) + brief(row.resources),
            some(row.nodes),
            _start(row, now),
            ": ".join(filter(None, (row.reason, row.detail))),
        ]
        for row in rows[:MOST_ROWS]
    ]
    columns = ["pool", "job", "user", "role", "state", "run", "left", "restarts", "asks for"]
    grid([*columns, "nodes", "starts", "reason"], cells, right=("run", "left", "restarts"))
    if len(rows) > MOST_ROWS:
        line("More are left out: narrow it with --user, --role or a name, or give --json.", "dim")


def show_ended(rows: Sequence[EndedRow]) -> None:
    if not rows:
        line("No job has ended.")
        return
    has_pools = len({row.pool for row in rows}) > 1
    cells = [
        [
            row.pool * has_pools,
            row.job,
            row.user or "",
            row.role or "",
            human_time(row.ended),
            "" if row.started is None else _duration(row.ended - row.started),
            row.restarts or "",
            some(row.nodes),
            row.says,
        ]
        for row in rows[-MOST_ROWS:]
    ]
    columns = ["pool", "job", "user", "role", "ended", "run", "restarts", "nodes", "outcome"]
    grid(columns, cells, right=("run", "restarts"))
    if len(rows) > MOST_ROWS:
        line("Earlier ones are left out: narrow it with --since or --user, or give --json.", "dim")


def _duration(ms: int | None) -> str:
    return "" if ms is None else human_duration(ms)


def _start(row: QueueRow, now: int) -> str:
    if row.estimated_start is None:
        return "unknown" * (row.state == "waiting")
    return f"in {human_duration(max(1000, row.estimated_start - now))}"
