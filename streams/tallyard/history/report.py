"""Device-hours and waiting times, by pool and by role, tier, sender or user."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from tallyard.formats.human import human_time
from tallyard.history import views
from tallyard.history.journal import Journal, choose
from tallyard.history.meter import Account, Meter, hours
from tallyard.history.moment import NOW, Moment
from tallyard.ledger.restore import ledger_for
from tallyard.percentiles import percentile

log = logging.getLogger(__name__)

BY_ROLE = ("role", "tier")
_NEVER = 2**63


def report(
    journal: Journal,
    pool: str | None = None,
    since: Moment | None = None,
    until: Moment = NOW,
    advance: Callable[[int], None] | None = None,
    by: Sequence[str] = BY_ROLE,
) -> list[views.Report]:
    """A round as `since` means from its time on.

    What runs at a pool's last round is billed to the end of the period. With no `until`, that is
    now for the topics, and for files their last round, of whichever pool.
    """
    by_user = not set(by) <= set(BY_ROLE)
    from_files = journal.kafka is None
    now = journal.clock(NOW)
    ledgers, records = journal.past(None if from_files else pool)
    start = 0 if since is None else _NEVER if since.time is None else since.time
    meters = {name: Meter(ledger, start, by_user) for name, ledger in ledgers.items()}
    later: dict[str, int] = {}
    for record in records:
        if from_files:
            now = max(now, record.time)
        if pool not in (None, record.pool):
            continue
        if not until.includes(record.seq, record.time):
            later.setdefault(record.pool, record.time)
            continue
        ledger = ledger_for(ledgers, record)
        if (meter := meters.get(record.pool)) is None:
            meter = meters[record.pool] = Meter(ledger, start, by_user)
        if since and meter.since == _NEVER and record.seq >= (since.round or 0):
            meter.since = record.time
        meter.follow(record)
        if advance:
            advance(1)
    if pool is not None:
        choose(ledgers, pool, until)
    if from_files and until.time is not None and until.time > now and meters:
        log.warning("the journal ends at %s; what ran then is billed to the end", human_time(now))
        now = until.time
    reports = []
    for name, meter in sorted(meters.items()):
        if not until.includes(meter.ledger.round_seq, meter.ledger.time):
            continue  # Its journal was trimmed beyond `until`.
        # Nothing changed after the last round: until the next, or until now if there is none.
        known = meter.ledger.time if until.round is not None else later.get(name, now)
        end = max(meter.ledger.time, min(known, _NEVER if until.time is None else until.time))
        if meter.since <= end:
            meter.close(end)
            reports.append(summed(meter, end, by))
    return reports


def summed(meter: Meter, until: int, by: Sequence[str] = BY_ROLE) -> views.Report:
    """`by` names fields of a `Key`."""
    groups = defaultdict(list)
    for key, account in meter.accounts.items():
        groups[tuple(getattr(key, name) for name in by)].append(account)
    rows = [
        views.ReportRow(**dict(zip(by, names, strict=True)), **_figures(accounts))
        for names, accounts in sorted(groups.items())
    ]
    return views.Report(
        pool=meter.ledger.pool,
        since=meter.since,
        until=until,
        rows=rows,
        total=views.Figures(**_figures(list(meter.accounts.values()))),
        failing_nodes=meter.starts.suspects(),
    )


def by_role(meter: Meter) -> dict[str, views.Figures]:
    """Each role's tiers together."""
    roles = groupby(sorted(meter.accounts.items()), key=lambda item: item[0][0])
    return {role: views.Figures(**_figures([each for _, each in own])) for role, own in roles}


def _figures(accounts: Sequence[Account]) -> dict[str, Any]:
    held = sum((account.held for account in accounts), Counter[str]())
    waits = sorted(wait for account in accounts for wait in account.waits)
    counts = ("bound", "revoked", "withdrawn", "waiting", "succeeded", "failed", "not_started")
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
    return percentile(ordered, percent) if ordered else None
