"""Windows, for `window list` and `describe`."""

from collections.abc import Sequence

from tallyard.cli.show.parts import grid, section
from tallyard.formats.human import human_time
from tallyard.history.wording import some
from tallyard.model.events import Window


def window_table(windows: Sequence[Window], now: int) -> None:
    rows = (
        [
            each.window,
            "holds" if (each.start or 0) <= now else "to come",
            human_time(each.start or 0),
            "no end" if each.until is None else human_time(each.until),
            f"role {each.role}" if each.role else "maintenance",
            "yes" * each.evict,
            some(each.nodes),
            each.reason or "",
        ]
        for each in windows
    )
    grid(["window", "state", "from", "until", "for", "evicts", "nodes", "reason"], rows)


def show_windows(windows: Sequence[Window], now: int) -> None:
    if windows:
        section("Windows")
        window_table(windows, now)
