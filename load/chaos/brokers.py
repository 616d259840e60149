"""The faults that strike Kafka itself. A broker comes back while other faults go on."""

import asyncio
import json
import signal
import time

from rigs.waiting import wait_for
from tallyard.errors import TallyardError
from tallyard.kafka.topics import existing_topics

SESSION_SECONDS = 4
SETTINGS = {"broker.session.timeout.ms": str(1000 * SESSION_SECONDS)}
"""Kafka's own 9 s would only make each freeze longer."""
OUTAGE_SECONDS = 40
FAULTS = (
    *("kill_broker", "freeze_broker", "restart_broker"),
    *("kill_controller", "freeze_controller", "restart_controller"),
)


class Brokers:
    def __init__(self, kafka, cluster, random):
        self._kafka, self._brokers, self._random = kafka, cluster.brokers, random
        self.outages = []
        """The periods in which most brokers were away."""

    def wait_until_whole(self):
        def is_whole():
            time.sleep(0.5)
            for broker in self._brokers:
                assert broker.process.poll() is None, f"a broker stopped: {broker.last_error()}"
            try:
                topics = asyncio.run(existing_topics(self._kafka)).values()
            except TallyardError:
                return False
            partitions = [one for topic in topics for one in topic.partitions]
            return topics and all(
                one.leader >= 0 and len(one.in_sync) == len(self._brokers) for one in partitions
            )

        wait_for(is_whole, "all replicas to be in sync", 300)

    def _victim(self, is_controller):
        self.wait_until_whole()
        states = [
            json.loads((one.directory / "data/__cluster_metadata-0/quorum-state").read_text())
            for one in self._brokers
        ]
        leader = max(states, key=lambda state: (state["leaderEpoch"], state["leaderId"]))[
            "leaderId"
        ]
        fit = [one for n, one in enumerate(self._brokers, 1) if (n == leader) == is_controller]
        return self._random.choice(fit or self._brokers)

    def _restart(self, is_controller, kill):
        broker = self._victim(is_controller)
        broker.stop(kill)
        broker.launch()
        if len(self._brokers) == 1:  # A worker that cannot reach Kafka when it starts exits.
            self.wait_until_whole()

    def _freeze(self, brokers, seconds):
        for broker in brokers:
            broker.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        for broker in brokers:
            broker.process.send_signal(signal.SIGCONT)

    def kill_broker(self, is_controller=False):
        self._restart(is_controller, kill=True)

    def restart_broker(self, is_controller=False):
        self._restart(is_controller, kill=False)

    def freeze_broker(self, is_controller=False):
        """Some wake before Kafka has dropped them, and some long after."""
        self._freeze([self._victim(is_controller)], self._random.uniform(0.5, 3) * SESSION_SECONDS)

    def kill_controller(self):
        self.kill_broker(is_controller=True)

    def restart_controller(self):
        self.restart_broker(is_controller=True)

    def freeze_controller(self):
        self.freeze_broker(is_controller=True)

    def outage(self):
        """Nothing can commit, so this shows whether a stall is reported."""
        self.wait_until_whole()
        began = time.time()
        self._freeze(
            self._random.sample(self._brokers, len(self._brokers) // 2 + 1), OUTAGE_SECONDS
        )
        self.wait_until_whole()
        self.outages.append((began, time.time()))
