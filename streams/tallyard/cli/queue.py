"""`tallyard queue`"""

from collections.abc import Iterable
from itertools import chain
from typing import Annotated

import typer

from tallyard.cli.journal_options import AsJson, At, Pool, with_journal
from tallyard.cli.output import print_json
from tallyard.cli.remarks import say
from tallyard.cli.show.jobs import MOST_ROWS, show_ended, show_queue
from tallyard.errors import TallyardError
from tallyard.formats.spelling import suggestion
from tallyard.history.ended_jobs import EndedRow, ended_jobs
from tallyard.history.journal import Journal, choose, locate
from tallyard.history.moment import NOW, Moment
from tallyard.history.queue import queue_rows
from tallyard.history.steps import names_of
from tallyard.jobs.names import ended_as, is_live, job_names, no_pool, with_nearest
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.ledger import Ledger
from tallyard.model.values import excerpt, role_is_within

app = typer.Typer(add_completion=False)


@app.command()
@with_journal
def queue(
    journal: Journal,
    job: Annotated[str | None, typer.Argument(help="Only this job, gang or claim.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's jobs.")] = None,
    role: Annotated[
        str | None, typer.Option(help="Only the jobs of this role and its children.")
    ] = None,
    ended: Annotated[bool, typer.Option("--ended", help="List how past jobs ended.")] = False,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="With --ended, only since this time, written as for --at."
        ),
    ] = None,
    pool: Pool = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """List running and waiting jobs, with reasons and estimated starts."""
    wanted, moment = _Wanted(job, user, role), journal.moment(at, pool)
    if since is not None and not ended:
        raise TallyardError("--since: give --ended as well")
    if ended:
        past = _ended(journal, pool, moment, journal.moment(since, pool), wanted)
        if as_json:
            _print(past)
        else:
            show_ended(past)
    else:
        ledgers = _pools(journal, pool, moment)
        if job is not None:
            _check_live(ledgers, job, pool, moment)
        now = max([journal.clock(moment), *(ledger.time for ledger in ledgers.values())])
        most = None if as_json else MOST_ROWS + 1
        rows = [
            row
            for _, each in sorted(ledgers.items())
            for row in queue_rows(each, now, wanted.has_claim, most)
        ]
        if as_json:
            _print(rows)
        else:
            show_queue(rows, now)
    wanted.hint_at_slips()


class _Wanted:
    """The filters, and the users and roles that they were tried on."""

    def __init__(self, job: str | None, user: str | None, role: str | None) -> None:
        self.job, self._user, self._role = job, user, role
        self._users: set[str] = set()
        self._roles: set[str] = set()

    def has(self, user: str | None, role: str | None) -> bool:
        self._users.add(user or "")
        self._roles.add(role or "")
        is_within = self._role is None or role_is_within(role or "", self._role)
        return self._user in (None, user) and is_within

    def has_claim(self, claim: ClaimState) -> bool:
        spec = claim.spec
        return self.has(spec.user, spec.role) and (self.job is None or self.job in names_of(spec))

    def hint_at_slips(self) -> None:
        """A user or role with no job is no error, so only a near miss is worth a word."""
        paths = (role.split("/") for role in self._roles)
        roles = {"/".join(path[: n + 1]) for path in paths for n in range(len(path))}
        for kind, name, seen in (("user", self._user, self._users), ("role", self._role, roles)):
            if name is not None and name not in seen and (near := suggestion(name, seen)):
                say(f"no job has the {kind} {excerpt(name)}; {near}")


def _print(rows: Iterable[object]) -> None:
    for row in rows:
        print_json(row)


def _pools(journal: Journal, pool: str | None, moment: Moment) -> dict[str, Ledger]:
    ledgers = journal.ledgers(pool, moment)
    if pool is not None:
        if not ledgers and moment == NOW:
            raise no_pool(pool, journal.ledgers())
        choose(ledgers, pool, moment)
    return ledgers


def _check_live(ledgers: dict[str, Ledger], name: str, pool: str | None, moment: Moment) -> None:
    if any(is_live(ledger, name) for ledger in ledgers.values()):
        return
    for ledger in ledgers.values():
        if ended := ended_as(ledger, name):
            raise TallyardError(f"{ended[0]} has ended: {ended[1]}; --ended lists it")
    locate(ledgers, "claim", name, pool, moment)


def _ended(
    journal: Journal, pool: str | None, until: Moment, since: Moment, wanted: _Wanted
) -> list[EndedRow]:
    if since.round is not None:
        raise TallyardError("--since: give a time, such as '2d ago'")
    records = (each for each in journal.records(pool) if until.includes(each.seq, each.time))
    rows, names = [], set[str]()
    for row in ended_jobs(records):
        names.update((row.job, row.array or row.job))
        is_named = wanted.job in (None, row.job, row.array)
        if wanted.has(row.user, row.role) and is_named and row.ended >= (since.time or 0):
            rows.append(row)
    if not names and pool is not None:
        _pools(journal, pool, until)
    if (job := wanted.job) is not None and job not in names:
        live = _pools(journal, pool, until).values()
        if not any(is_live(ledger, job) for ledger in live):
            known = chain(names, job_names(live))
            raise TallyardError(with_nearest(f"no job {excerpt(job)} has ended", job, known))
    return rows
