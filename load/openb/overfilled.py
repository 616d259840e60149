"""All of the trace's pods at once on half of its nodes, so that a backlog stands."""

import asyncio
import csv
import random
from itertools import count

from msgspec.structs import replace

from rigs.kafka import until_decided
from tallyard.formats import traces
from tallyard.model.commands import Bind, Revoke
from tallyard.model.events import Claim, Release

POOL = "overfilled"
ENDING = 0.05
"""The part of the running pods that ends in a wave."""


class OverfilledPool:
    """Plays the users and the consumer. Whatever ends or is revoked comes again, under a new name.

    The trace's best-effort pods are lent, and the others have a higher priority and revoke them.
    """

    def __init__(self, client, kafka, node_table, pod_table, one_in):
        self._client, self._kafka = client, kafka
        self._nodes = traces.openb_nodes(node_table, POOL)[:: 2 * one_in]
        self._pods = _claims(pod_table)[::one_in]
        self._running, self._waiting, self._victims, self._seen = {}, {}, [], {}
        self._chance, self._numbers = random.Random(0), count()
        self.sent, self.backlogs = 0, []

    def fill(self):
        """Lent pods come first, or they would never hold anything to revoke."""
        self._play([*self._nodes, *(pod for pod in self._pods if pod.tier == "lent")])
        self._play([pod for pod in self._pods if pod.tier != "lent"])

    def wave(self):
        """Victims stop, and some other pods end."""
        names = self._chance.sample(list(self._running), round(ENDING * len(self._running)))
        ended, self._victims = [*self._victims, *map(self._running.pop, names)], []
        events = []
        for claim in ended:
            again = replace(claim, claim=f"again-{next(self._numbers)}")
            events += [Release(pool=POOL, claim=claim.claim), again]
        self._play(events)
        self.backlogs.append(len(self._waiting))

    def _play(self, events):
        self._waiting |= {event.claim: event for event in events if type(event) is Claim}
        self._client.send(*events)
        self.sent += len(events)
        asyncio.run(until_decided(self._kafka))
        for command in self._client.commands(POOL, from_start=True, after=self._seen, idle=0):
            self._seen = {POOL: command.seq}
            if type(command) is Bind:
                self._running[command.claim] = self._waiting.pop(command.claim)
            elif type(command) is Revoke and command.claim in self._running:
                self._victims.append(self._running.pop(command.claim))


def _claims(pod_table):
    with pod_table.open() as file:
        lent = {row["name"] for row in csv.DictReader(file) if row["qos"] == "BE"}
    claims = (replace(job.claim, time=None) for job in traces.openb_jobs(pod_table, POOL))
    return [replace(c, tier="lent") if c.claim in lent else replace(c, priority=1) for c in claims]
