"""Device-hours and waiting times, by pool, role and tier."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tallyard.history import views
from tallyard.history.journal import Journal, choose, ledger_for
from tallyard.history.meter import Account, Meter, hours
from tallyard.history.moment import NOW, Moment

_NEVER = 2**63


def report(
    journal: Journal,
    pool: str | None = None,
    since: Moment | None = None,
    until: Moment = NOW,
    advance: Callable[[int], None] | None = None,
) -> list[views.Report]:
    """A round as `since` means from its time on."""
    now = journal.clock(NOW)
    ledgers, records = journal.past(pool)
    start = 0 if since is None else _NEVER if since.time is None else since.time
    meters = {name: Meter(ledger, start) for name, ledger in ledgers.items()}
    later: dict[str, int] = {}
    for record in records:
        if not until.includes(record.seq, record.time):
            later.setdefault(record.pool, record.time)
            continue
        ledger = ledger_for(ledgers, record)
        if (meter := meters.get(record.pool)) is None:
            meter = meters[record.pool] = Meter(ledger, start)
        if since and meter.since == _NEVER and record.seq >= (since.round or 0):
            meter.since = record.time
        meter.follow(record)
        if advance:
            advance(1)
    if pool is not None:
        choose(ledgers, pool, until)
    reports = []
    for name, meter in sorted(meters.items()):
        if not until.includes(meter.ledger.round_seq, meter.ledger.time):
            continue  # Its journal was trimmed beyond `until`.
        # Nothing changed after the last round: until the next, or until now if there is none.
        known = meter.ledger.time if until.round is not None else later.get(name, now)
        end = max(meter.ledger.time, min(known, _NEVER if until.time is None else until.time))
        if meter.since <= end:
            meter.close(end)
            reports.append(summed(meter, end))
    return reports


def summed(meter: Meter, until: int) -> views.Report:
    accounts = sorted(meter.accounts.items())
    return views.Report(
        pool=meter.ledger.pool,
        since=meter.since,
        until=until,
        rows=[views.ReportRow(role=r, tier=t, **_figures([each])) for (r, t), each in accounts],
        total=views.Figures(**_figures([account for _, account in accounts])),
    )


def _figures(accounts: Sequence[Account]) -> dict[str, Any]:
    held = sum((account.held for account in accounts), Counter[str]())
    waits = sorted(wait for account in accounts for wait in account.waits)
    counts = ("bound", "revoked", "withdrawn", "waiting")
    return {
        **{name: sum(getattr(account, name) for account in accounts) for name in counts},
        "device_hours": hours(held.total()),
        "hours_by_device": {name: hours(held[name]) for name in sorted(held)},
        "lost_device_hours": hours(sum(account.lost for account in accounts)),
        "cpu_hours": hours(sum(account.cpu for account in accounts)),
        "wait_mean_ms": sum(waits) // len(waits) if waits else None,
        "wait_p50_ms": _percentile(waits, 50),
        "wait_p99_ms": _percentile(waits, 99),
        "wait_max_ms": _percentile(waits, 100),
        "longest_waiting_ms": max((a.longest_waiting for a in accounts if a.waiting), default=None),
    }


def _percentile(ordered: list[int], percent: int) -> int | None:
    """By nearest rank, so that it is a wait that some claim had."""
    return ordered[-(-len(ordered) * percent // 100) - 1] if ordered else None
