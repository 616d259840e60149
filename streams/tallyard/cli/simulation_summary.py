"""What `tallyard simulate` prints for people."""

from collections import Counter
from itertools import islice

from tallyard.cli import output
from tallyard.cli.output import table
from tallyard.formats.human import human_amount, human_command, human_duration, human_time, plain
from tallyard.model.commands import AnyCommand, Reject
from tallyard.model.quantities import UNIT
from tallyard.model.record import Record
from tallyard.model.resources import is_device_name
from tallyard.percentiles import percentile
from tallyard.simulation.outcome import Outcome
from tallyard.simulation.pools import Pools

_MOST_COMMANDS = 40
_MOST_EXAMPLES = 10
_HOUR_MS = 3_600_000


class Summary:
    def __init__(self, pools: Pools) -> None:
        self.line = 0
        """The line of the file that is being run."""
        self._pools = pools
        self._outcomes: dict[str, Outcome] = {}
        self._first: list[AnyCommand] = []
        self._rejects: list[tuple[int, str, str]] = []

    def add(self, record: Record) -> None:
        if record.pool not in self._outcomes:
            self._outcomes[record.pool] = Outcome(self._pools.engine(record.pool).ledger)
        self._outcomes[record.pool].add(record)
        if len(self._first) <= _MOST_COMMANDS:
            self._first += record.commands[: _MOST_COMMANDS + 1]
        for command in record.commands:
            if type(command) is Reject and len(self._rejects) < _MOST_EXAMPLES:
                self._rejects.append((self.line, command.claim or "", command.reason))

    def print(self) -> None:
        if not self._outcomes:
            print("The file holds no events.")
        if 0 < len(self._first) <= _MOST_COMMANDS:
            print(*map(human_command, self._first), "", sep="\n")
        for pool, outcome in self._outcomes.items():
            _print_pool(pool, outcome)
        if rejected := sum(outcome.commands["reject"] for outcome in self._outcomes.values()):
            table(_title("Rejected", rejected), ("line", "claim", "reason"), self._rejects)


def _print_pool(pool: str, outcome: Outcome) -> None:
    ledger = outcome.ledger
    output.console.print(f"Pool {plain(pool)} at {human_time(ledger.time)}", style="bold")
    print(f"rounds {ledger.round_seq:,}, events {outcome.events:,}, nodes {len(ledger.nodes):,}")
    print("commands:", _counts(outcome.commands))
    placed = len(ledger.claims) - len(ledger.waiting)
    print(f"claims: {placed:,} placed, {len(ledger.waiting):,} waiting")
    if outcome.revoked:
        devices = (n for name, n in outcome.lost.items() if is_device_name(name))
        lost = f"{sum(devices) / UNIT / _HOUR_MS:,.1f} device-hours"
        cores = f"{outcome.lost['cpu'] / UNIT / _HOUR_MS:,.1f} core-hours"
        print(f"revoked: {_counts(outcome.revoked)}; work lost: {lost}, {cores}")
    _print_use(outcome)
    _print_waits(outcome)
    print()


def _print_use(outcome: Outcome) -> None:
    used = outcome.in_use()
    rows = [
        (name, human_amount(name, used[name]), human_amount(name, all_), f"{used[name] / all_:.1%}")
        for name, all_ in sorted(outcome.ledger.totals.items())
    ]
    if rows:
        print()
        table("", ("resource", "in use", "of", ""), rows)


def _print_waits(outcome: Outcome) -> None:
    rows = []
    for tier, waits in sorted(outcome.waits.items()):
        waits.sort()
        figures = (human_duration(percentile(waits, percent)) for percent in (50, 99, 100))
        rows.append((tier, len(waits), *figures))
    if any(waits[-1] for waits in outcome.waits.values()):
        print()
        table("Wait until bound", ("tier", "binds", "median", "99th percentile", "longest"), rows)
    if waiting := outcome.ledger.waiting:
        told = [(name, outcome.reasons.get(name)) for name in islice(waiting, _MOST_EXAMPLES)]
        print()
        table(
            _title("Still waiting", len(waiting)),
            ("claim", "reason", "detail"),
            [(name, last.reason, last.detail) if last else (name, "", "") for name, last in told],
        )


def _title(title: str, count: int) -> str:
    return title if count <= _MOST_EXAMPLES else f"{title} (first {_MOST_EXAMPLES} of {count:,})"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"
