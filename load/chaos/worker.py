"""`tallyard worker`, with faults that only a process itself can time. For load.chaos alone.

SIGUSR1: die between the sends and the commit of a transaction with rounds.
SIGUSR2: stop before one begins, with none open. SIGHUP: stop between its sends and its commit.
With CHAOS_NO_FENCING set, each producer has an id of its own, and so fences nobody.
"""

import os
import signal
import uuid

from tallyard.agents import transactions, worker
from tallyard.cli.running import run

worker.warm_up()
armed, in_flight = set(), set()
commit, finish = transactions.Transactions.commit, transactions.Transactions._finish


def strike(trigger, blow):
    if trigger in armed:
        armed.remove(trigger)
        os.kill(os.getpid(), blow)


async def faulty_commit(self, outbox, *rest):
    self.has_rounds = outbox.rounds > 0
    if self.has_rounds and not in_flight:
        strike(signal.SIGUSR2, signal.SIGSTOP)
    in_flight.add(self)
    try:
        return await commit(self, outbox, *rest)
    finally:
        in_flight.remove(self)


async def faulty_finish(self):
    if self.has_rounds:
        strike(signal.SIGUSR1, signal.SIGKILL)
        strike(signal.SIGHUP, signal.SIGSTOP)
    await finish(self)


def work(arguments, log, env):
    with log.open("ab") as out:
        os.dup2(out.fileno(), 1)
        os.dup2(out.fileno(), 2)
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, lambda number, _: armed.add(number))
    transactions.Transactions.commit = faulty_commit
    transactions.Transactions._finish = faulty_finish
    transactions.Transactions.has_rounds = False
    if env.get("CHAOS_NO_FENCING"):
        transactions.transactional_id = lambda *_: uuid.uuid4().hex
    run("worker", arguments)
