"""Amounts, times and commands as people read them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from signal import Signals

from msgspec.structs import asdict

from tallyard.formats.json_form import to_json
from tallyard.model.commands import AnyCommand, JobEnd, UnknownCommand
from tallyard.model.jobs import Job, Outcome
from tallyard.model.ports import port_ranges
from tallyard.model.quantities import UNIT, as_number
from tallyard.model.resources import Resources
from tallyard.model.values import MAX_DEVICES, Devices

_BYTE_RESOURCES = ("memory", "disk", "ephemeral-storage", "hugepages-")
_TIME_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))
_YEAR_2000_MS, _YEAR_9999_MS = 946_684_800_000, 253_370_764_800_000
_SIGNAL_NAMES = {int(number): number.name for number in Signals}
_END_WORDS = {
    "not_started": "could not start",
    "time_limit": "reached its time limit",
    "node_lost": "lost a node",
    "revoked": "was revoked",
    "cancelled": "was cancelled",
    "dependency_failed": "never ran",
}
_COMMAND_FIELDS = {
    "claim": "{}",
    "job": "{}",
    "index": "task {}",
    "state": "- {}",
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


def plain(value: object) -> str:
    """Spells out control characters, so that a name can neither move the cursor nor end a line."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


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


def human_command(command: AnyCommand | UnknownCommand) -> str:
    """One line, safe to print."""
    start = f"{human_time(command.time)} {command.pool} #{command.seq}"
    if isinstance(command, UnknownCommand):
        return plain(f"{start} {command.type} {to_json(command.fields).decode()}")
    fields = asdict(command)
    if isinstance(fields.get("job"), Job):
        del fields["job"]
    if "resources" in fields:
        fields["resources"] = human_resources(fields["resources"])
    if devices := fields.get("devices"):
        fields["devices"] = " ".join(",".join(map(str, numbers)) for numbers in devices.values())
    if structured := [d.device for each in fields.get("allocations", ()) for d in each.devices]:
        fields["devices"] = " ".join(filter(None, (fields["devices"], ",".join(structured))))
    given = [name for name in _COMMAND_FIELDS if fields.get(name) not in (None, "")]
    words = " ".join(_COMMAND_FIELDS[name].format(fields[name]) for name in given)
    kind = command.__struct_config__.tag
    return plain(f"{start} {kind} {words}")


def human_outcome(outcome: Outcome) -> str:
    if not outcome.started:
        return f"did not start: {outcome.detail}"
    return "; ".join(filter(None, (_exit(outcome), outcome.detail))) or "status not known"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def human_end(end: JobEnd) -> str:
    """As in `failed (status 3)`."""
    state = _END_WORDS.get(end.state, end.state)
    if end.state == "succeeded":
        return state
    causes = ", ".join(filter(None, (end.detail, _exit(end))))
    return f"{state} ({causes})" if causes else state


def _exit(end: Outcome | JobEnd) -> str:
    if end.signal is not None:
        return f"signal {_SIGNAL_NAMES.get(end.signal, end.signal)}"
    return "" if end.status is None else f"status {end.status}"


def brief(resources: Resources, between: str = ", ") -> str:
    """Without vendors' prefixes, where that leaves no doubt."""
    names = short_names(resources.amounts)
    parts = [f"{plain(names[name])} {human_amount(name, n)}" for name, n in resources.items]
    if ports := resources.to_json().get("ports"):
        parts.append(f"ports {ranges(ports)}")
    return between.join(parts)


def short_names(names: Iterable[str]) -> dict[str, str]:
    short = {name: name.rpartition("/")[2] or name for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in short}


def ranges(pairs: Iterable[Sequence[int]]) -> str:
    return ",".join(f"{low}-{high}" if low < high else str(low) for low, high in pairs)


def runs(numbers: Iterable[int]) -> str:
    pairs: list[list[int]] = []
    for number in sorted(numbers):
        if pairs and pairs[-1][1] == number - 1:
            pairs[-1][1] = number
        else:
            pairs.append([number, number])
    return ranges(pairs)


def device_numbers(devices: Devices | None) -> str:
    names = short_names(devices or ())
    return ", ".join(f"{names[name]} {_held(numbers)}" for name, numbers in (devices or {}).items())


def _held(numbers: tuple[int, ...]) -> str:
    """A named device that its node no longer lists has a number beyond any node's."""
    present = [number for number in numbers if number < MAX_DEVICES]
    missing = len(numbers) - len(present)
    return " and ".join(filter(None, (runs(present), f"{missing} missing" if missing else "")))
