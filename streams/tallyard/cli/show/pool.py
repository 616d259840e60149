"""`describe pool`."""

from collections.abc import Sequence
from itertools import groupby

import msgspec
from rich.cells import cell_len
from rich.text import Text

from tallyard.cli.output import console
from tallyard.cli.show.parts import (
    MARK_STYLES,
    claim_table,
    facts,
    heading,
    line,
    resource_table,
    section,
)
from tallyard.cli.show.windows import show_windows
from tallyard.formats.human import plain
from tallyard.formats.json_form import to_json
from tallyard.history import views
from tallyard.model.settings import Settings
from tallyard.placement.stranded import survey_lines

MOST_MAPPED = 96
_WIDEST_MAP = 120


def show_pool(view: views.PoolView, every_node: bool = False) -> None:
    heading(f"Pool {view.pool}", view, name_pool=False)
    drained = sum(node.drained for node in view.nodes)
    claims = ", ".join(f"{count:,} {phase}" for phase, count in view.claims.items() if count)
    changed = msgspec.json.decode(to_json(view.settings))
    changed.pop("placement", None)
    facts(
        [
            ("nodes", f"{len(view.nodes):,}" + (f", {drained:,} drained" if drained else "")),
            ("claims", claims or "none"),
            ("placement", view.settings.placement),
            ("settings", " ".join(f"{k}={to_json(v).decode()}" for k, v in _unusual(changed))),
            ("frameworks", ", ".join(view.frameworks)),
            ("open offers", view.offers or None),
        ]
    )
    show_windows(view.windows, view.now)
    if view.resources:
        section("Resources")
        resource_table(view.resources)
    show_device_map(view.nodes, every_node)
    if lines := survey_lines(view.survey):
        section("What fits now")
        for text in lines:
            line(f"  {text}")
    if view.longest_waiting:
        section("Waiting longest", f"{len(view.longest_waiting)} of {view.claims['waiting']:,}")
        claim_table(view.longest_waiting, view.now)


def _unusual(settings: dict[str, object]) -> list[tuple[str, object]]:
    usual = msgspec.json.decode(to_json(msgspec.structs.asdict(Settings())))
    return [(name, value) for name, value in settings.items() if value != usual.get(name)]


def show_device_map(nodes: Sequence[views.NodeRow], every_node: bool = False) -> None:
    """A letter for each device. In a large pool, nodes that look alike share an entry."""
    seen: set[str] = set()
    for resource in sorted({name for node in nodes for name in node.devices}):
        entries = [
            (plain(node.node) + " (drained)" * node.drained, node.devices[resource])
            for node in nodes
            if node.devices.get(resource)
        ]
        note = ""
        if len(entries) > MOST_MAPPED and not every_node:
            entries, note = _tallied(entries), "by how full nodes are; --all lists each"
        section(resource, note)
        _in_columns(entries)
        seen.update(*(marks for _, marks in entries))
    if seen:
        legend = (f"{mark} {word}" for mark, word in views.DEVICE_MARKS.items() if mark in seen)
        line("  " + "   ".join(legend), "dim")


def _tallied(entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    order = "#L%prhx."
    shapes = ["".join(sorted(marks, key=order.index)) for _, marks in entries]
    shapes.sort(key=lambda marks: (-len(marks), marks.count("."), marks))
    counts = [(sum(1 for _ in alike), marks) for marks, alike in groupby(shapes)]
    return [(f"{count:>5,} node{'s' * (count > 1)}", marks) for count, marks in counts]


def _in_columns(entries: list[tuple[str, str]]) -> None:
    spaced = [" ".join(marks[n : n + 8] for n in range(0, len(marks), 8)) for _, marks in entries]
    names = max((cell_len(name) for name, _ in entries), default=0)
    marks = max(map(len, spaced), default=0)
    across = max(1, min(console.width, _WIDEST_MAP) // (names + marks + 6))
    down = max(-(-len(entries) // across), min(len(entries), 8))
    for row in range(down):
        text = Text()
        for (name, _), drawn in zip(entries[row::down], spaced[row::down], strict=True):
            text.append(f"  {name}{' ' * (names - cell_len(name))}  ")
            for mark, alike in groupby(drawn.ljust(marks + 2)):
                text.append("".join(alike), MARK_STYLES.get(mark))
        text.rstrip()
        console.print(text, soft_wrap=True)
