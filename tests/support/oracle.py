"""A plain, slow scheduler: after every change it tries every waiting claim, in the fair order."""

from tallyard.allocation.fairness.shares import FairOrder
from tallyard.allocation.queue.queue import Queue
from tallyard.allocation.scheduler import Scheduler
from tallyard.engine import Engine
from tallyard.placement.backlog import layout as at


class PlainQueue(Queue):
    """It has no lines and no tests, and remembers a failure only until the next decision."""

    round = now = None

    def newcomers(self):
        return ()

    def first(self, goal, role=None, above=-at.INF):
        if goal >= at.PLAN:
            return super().first(goal)
        self.file()
        now = (goal, self._ledger.round_seq, self._ledger.command_seq, len(self.round.notes))
        if now != self.now:
            self.now, self.untried = now, self.in_fair_order(goal)
        for waiter in self.untried:
            spec = waiter.head.spec
            is_wanted = role is None or (spec.role == role.name and spec.priority > above)
            if is_wanted and not (goal == at.REVOKE and waiter.head.hold):
                return waiter
        self.now = None
        return None

    def failed(self, waiter, goal, blocked):
        pass

    def found_no_victims(self, waiter):
        pass

    def retry_skipped(self):
        super().retry_skipped()
        self.now = None

    def skip(self, waiter, goal):
        if goal >= at.PLAN:
            super().skip(waiter, goal)

    def in_fair_order(self, goal):
        ledger, by_role, order = self._ledger, {}, FairOrder(self._shares)
        self._shares.sync()
        for waiter in filter(self.is_filed, self.waiters.values()):
            by_role.setdefault(ledger.roles[waiter.head.spec.role], []).append(waiter)
        for role in by_role:
            order.add(role)
        for role in order:
            head, *rest = sorted(by_role[role], key=lambda w: (-w.needs.priority, w.head.arrival))
            starves = head.since + ledger.settings.starvation_ms <= ledger.time
            if goal == at.BIND and starves and ledger.settings.backfill == "shortest":
                rest.sort(key=lambda w: (-w.needs.priority, w.needs.expected_ms or at.INF))
            yield from (head, *rest)


def plain_engine(ledger):
    engine = Engine.of(ledger)
    engine._scheduler = Scheduler(engine._round, PlainQueue)
    engine._scheduler.queue.round = engine._round
    return engine
