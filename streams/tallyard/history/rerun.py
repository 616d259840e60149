"""Decides a pool's recorded rounds again, under another policy.

Releases, acks and accepts answer the engine's commands, so they cannot simply be sent again.
`Consumers` gives the first two; the claims of an accept are sent as plain claims. So is each
run of a job, at the time when the record let it into the queue.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tallyard.engine import Engine
from tallyard.history.consumers import Consumers
from tallyard.history.lives import Life, LifeKey, Lives, Place, life_key
from tallyard.history.trial import Trial, settings_of
from tallyard.ledger.claim import ClaimState
from tallyard.ledger.job_members import is_held_at_first
from tallyard.ledger.ledger import Ledger
from tallyard.ledger.offer_changes import accepted_claims
from tallyard.ledger.snapshot import load
from tallyard.model import events
from tallyard.model.commands import Bind, Grant, JobEnd, Reject, Requeue, Revoke
from tallyard.model.event import Event
from tallyard.model.events import Claim, JournalEvent, SetPool, SetRole
from tallyard.model.notes import NodeSilent, TaskReady
from tallyard.model.record import Record
from tallyard.model.resources import Measures


class Rerun:
    """`start` is a snapshot from before the first round."""

    def __init__(self, start: bytes, lives: Lives, trial: Trial) -> None:
        self._recorded, self._engine = load(start), Engine.of(load(start))
        self._ledger = ledger = self._engine.ledger
        self._lives = lives.by_arrival
        self._consumers = Consumers(ledger, self._recorded, lives.ledger.time)
        setting = trial.pool_event(ledger.pool)
        self._fixed = dict.fromkeys([*settings_of(setting), "node_timeout_ms"])
        self._fixed_roles, self._prune = {role.role for role in trial.roles}, trial.prune
        unset = sorted(name for name, role in ledger.roles.items() if trial.prune and role.spec)
        self._opening: list[JournalEvent] = [setting]
        self._opening += [SetRole(pool=ledger.pool, role=name, gone=True) for name in unset]
        self._opening += [*trial.role_events(ledger.pool), *trial.windows]
        self._opening += [
            events.Unsubscribe(pool=ledger.pool, framework=name) for name in ledger.frameworks
        ]
        self._arrivals = {name: life_key(claim) for name, claim in ledger.claims.items()}
        """By a claim's name in the rerun, its number in the record."""
        self._names: dict[str, str] = {}
        self._gangs: dict[str, str] = {}
        """What is live in the record, where its name's last life goes on in the rerun."""
        self._changed: dict[str, bool] = {}
        """Names that the round so far has taken (true) or given up."""
        self._uses: dict[str, Measures] = {}
        self.nodes: dict[LifeKey, str] = {}
        """Where each claim was last bound, by its number in the record."""
        self.rejected = 0
        for claim in ledger.claims.values():
            self._answer(claim, claim.grant)
            self._answer(claim, claim.revoked)

    def follow(self, record: Record) -> Iterator[Record]:
        """Runs what falls due before this recorded round, and then the round."""
        yield from self.catch_up(record.time)
        found: list[JournalEvent] = []
        self._changed.clear()
        for number, step in enumerate(self._recorded.replay_steps(record)):
            if isinstance(step, Event):
                found += self._translate(step, (record.seq, number))
            elif type(step) is JobEnd:
                found += self._withdrawals(step)
        found += self._queued_members(record)
        silent = (note.node for note in record.notes if type(note) is NodeSilent)
        found += [events.NodeDown(pool=record.pool, node=node) for node in silent]
        yield self._round(record.time, found)

    def catch_up(self, time: int) -> Iterator[Record]:
        while (due := min(self._times_due(), default=None)) is not None and due <= time:
            yield self._round(due, list(self._consumers.due_by(due)))

    def _times_due(self) -> Iterator[int]:
        """A timer that the record has too is served when the record served it."""
        mine, theirs = _timers(self._ledger), _timers(self._recorded)
        own = (due for due, other in zip(mine, theirs, strict=True) if due != other)
        return (due for due in (self._consumers.next_due(), *own) if due is not None)

    def _round(self, time: int, found: list[JournalEvent]) -> Record:
        record = self._engine.round(time, self._opening + found)
        self._opening = []
        for command in record.commands:
            if isinstance(command, Grant | Revoke):
                if claim := self._ledger.claims.get(command.claim):
                    self._answer(claim, command)
            elif type(command) is Reject:
                self.rejected += command.claim is not None
        return record

    def _answer(self, claim: ClaimState, command: Grant | Revoke | None) -> None:
        arrival = self._arrivals[claim.name]
        life = self._lives.get(arrival) or Life()
        if isinstance(command, Grant):
            self._consumers.on_grant(claim, life, command)
            if type(command) is Bind:
                self.nodes[arrival] = command.node
        elif command is not None and command is claim.revoked:
            self._consumers.on_revoke(claim, life, command)

    def _translate(self, event: Event, place: Place) -> Iterator[JournalEvent]:
        recorded = self._recorded
        if type(event) is Claim:
            is_new = event.claim not in recorded.claims and event.claim not in recorded.task_of
            if is_new and not _is_held(recorded, event):
                yield self._claim(event, (recorded.arrivals + 1, 0))
        elif type(event) is events.Accept:
            for arrival, spec in enumerate(accepted_claims(recorded, event), recorded.arrivals + 1):
                yield self._claim(spec, (arrival, 0))
        elif type(event) is events.Release:
            for release in self._releases(event, place):
                self._changed[release.claim] = False
                yield release
        elif type(event) is events.Ack:
            yield from self._consumers.kept(place)
        elif type(event) is events.Usage:
            yield self._usage(event)
        elif type(event) is SetPool:
            yield replace(event, **self._fixed, id=None)
        elif type(event) is SetRole:
            if not self._prune and event.role not in self._fixed_roles:
                yield replace(event, id=None)
        elif not isinstance(event, events.OfferEvent | events.Cancel):
            yield replace(event, id=None)  # type: ignore[misc]

    def _releases(self, event: events.Release, place: Place) -> list[events.Ack | events.Release]:
        """A claim that was withdrawn is withdrawn at the same time, whatever it has now."""
        if (live := self._recorded.claims.get(event.claim)) and not live.is_ended_by(event):
            return []
        name, claim = (
            self._names.pop(event.claim, event.claim),
            self._recorded.claims.get(event.claim),
        )
        if claim is None or claim.bound:
            return list(self._consumers.kept(place))
        return [replace(event, claim=name, id=None)]

    def _queued_members(self, record: Record) -> Iterator[Claim]:
        for each in (*record.notes, *record.commands):
            if isinstance(each, TaskReady | Requeue) and (job := self._recorded.jobs.get(each.job)):
                for name in job.tasks[each.index].live if each.index in job.tasks else ():
                    claim = self._recorded.claims[name]
                    yield self._claim(claim.spec, life_key(claim))

    def _withdrawals(self, end: JobEnd) -> Iterator[events.Release]:
        task = self._recorded.jobs[end.job].tasks.get(end.index)
        for name in task.live if task else ():
            yield events.Release(pool=end.pool, claim=self._names.pop(name, name))

    def _claim(self, spec: Claim, key: LifeKey) -> Claim:
        name, gang, arrival = spec.claim, spec.gang, key[0]
        self._names.pop(name, None)
        if self._changed.get(name, name in self._ledger.claims):
            name = self._names[spec.claim] = f"{name}#{arrival}"
        self._changed[name], self._arrivals[name] = True, key
        if gang is not None:
            if gang.name not in self._recorded.gangs:
                self._gangs.pop(gang.name, None)
                if gang.name in self._ledger.gangs:
                    self._gangs[gang.name] = f"{gang.name}#{arrival}"
            gang = replace(gang, name=self._gangs.get(gang.name, gang.name))
        return replace(spec, claim=name, gang=gang, job=None, id=None)

    def _usage(self, event: events.Usage) -> events.Usage:
        """Measured use follows each claim to the node that it now has."""
        was, now = self._recorded.nodes.get(event.node), self._ledger.nodes.get(event.node)
        claims = was.claims if was else {}
        for name in claims:
            self._uses.pop(self._names.get(name, name), None)
        self._uses |= {self._names.get(n, n): use for n, use in event.claims.items() if n in claims}
        if len(self._uses) > 2 * len(self._ledger.claims) + 1000:
            self._uses = {n: use for n, use in self._uses.items() if n in self._ledger.claims}
        here = {
            name: self._uses[name] for name in (now.claims if now else ()) if name in self._uses
        }
        strangers = [use for name, use in event.claims.items() if name not in claims]
        system = Measures.of(sum(strangers, event.system).amounts) if strangers else event.system
        return replace(event, claims=here, system=system, id=None)


def _is_held(ledger: Ledger, spec: Claim) -> bool:
    if spec.job is None:
        return False
    job = ledger.jobs.get(spec.job.name)
    task = job.tasks.get(spec.job.index) if job else None
    return task.held if task else is_held_at_first(ledger, spec.job)


def _timers(ledger: Ledger) -> tuple[int | None, int | None]:
    on_uptime = ledger.uptime_timers.first()
    return ledger.timers.first(), None if on_uptime is None else on_uptime + ledger.unowned_ms
