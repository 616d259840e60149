"""`describe node`."""

from itertools import groupby

from tallyard.cli.show.parts import (
    claim_table,
    facts,
    grid,
    heading,
    pairs_text,
    resource_table,
    section,
)
from tallyard.cli.show.windows import show_windows
from tallyard.formats.human import brief, human_duration, ranges, runs
from tallyard.history import views

MOST_IN_A_MATRIX = 16


def show_node(view: views.NodeView) -> None:
    heading(f"Node {view.node}", view)
    taints = (f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in view.taints)
    reserved = (f"{role}: {brief(part)}" for role, part in view.reservations.items())
    facts(
        [
            ("state", "drained: nothing new goes here" if view.drained else "up"),
            ("room planned for", view.set_aside_for),
            ("labels", pairs_text(view.labels)),
            ("taints", ", ".join(taints)),
            ("reserved", "; ".join(reserved)),
            ("ports", (view.ports and f"{ranges(view.ports)}, free: {_free_ports(view)}") or ""),
            ("offers", ", ".join(view.offers)),
        ]
    )
    show_windows(view.windows, view.now)
    section("Allocated resources")
    resource_table(view.resources)
    reported = "no usage report"
    if view.reported is not None:
        reported = f"as reported {human_duration(view.now - view.reported)} ago"
    facts([("used", reported), ("scavenged supply", view.supply_source)])
    for bank in view.banks:
        _show_devices(bank)
        _show_links(bank)
    if view.structured_devices:
        section("Structured devices")
        grid(
            ["driver", "pool", "device", "allocated to"],
            (
                [each.driver, each.device_pool, each.device, ", ".join(each.device_claims) or "-"]
                for each in view.structured_devices
            ),
        )
    section("Claims", "" if view.claims else "none")
    if view.claims:
        claim_table(view.claims, view.now)


def _free_ports(view: views.NodeView) -> str:
    return "all" if view.free_ports == view.ports else ranges(view.free_ports) or "none"


def _show_devices(bank: views.BankView) -> None:
    free = sum(
        device.healthy and not device.load and not device.held_for for device in bank.devices
    )
    section(bank.resource, f"{free} of {len(bank.devices)} free")
    rows = []
    for (name, numa, text), alike in groupby(bank.devices, _device_cells):
        rows.append([runs(device.number for device in alike), name, numa, text])
    grid(["device", "name", "NUMA", "held by"], rows)


def _device_cells(device: views.DeviceView) -> tuple[str, str, str]:
    words = [_holder(holder) for holder in device.holders]
    words += [f"held for {name}" for name in device.held_for]
    if device.holders and device.load < 1:
        words.append(f"{1 - device.load:.3g} free")
    words += [] if device.healthy else ["FAILED"]
    numa = "" if device.numa is None else str(device.numa)
    return device.name or "", numa, ", ".join(words) or "free"


def _holder(holder: views.Holder) -> str:
    notes = [str(holder.share)] * (holder.share < 1)
    notes += [holder.tier] * (holder.tier != "firm") + [holder.state] * (holder.state != "bound")
    return holder.claim + (f" ({', '.join(notes)})" if notes else "")


def _show_links(bank: views.BankView) -> None:
    matrix = bank.link_names or bank.links or ()
    cells = [[str(cell) for cell in row] for row in matrix]
    kinds = {cell for number, row in enumerate(cells) for cell in row[:number]}
    if len(kinds) == 1:
        facts([("links", f"{kinds.pop()} between every pair")])
    elif len(cells) > MOST_IN_A_MATRIX:
        facts([("links", f"{len(kinds)} kinds; --json has the matrix")])
    elif kinds:
        section("Links", "" if bank.link_names else "higher is better")
        numbers = [str(number) for number in range(len(cells))]
        rows = ([str(n), *row[:n], "-", *row[n + 1 :]] for n, row in enumerate(cells))
        grid([" ", *numbers], rows, right=[" ", *numbers])
