"""Notes when `/ready` and Prometheus's critical alerts said that something was wrong."""

import threading
import time

REPORT_SECONDS = 30


class Watch(threading.Thread):
    def __init__(self, cluster, prometheus):
        super().__init__(daemon=True)
        self.finishing = threading.Event()
        self._cluster, self._prometheus = cluster, prometheus
        self._reports = {"/ready": [], "an alert": []}

    def run(self):
        while not self.finishing.wait(1):
            if not all(worker.get("/ready", 1) for worker in self._cluster.workers):
                self._reports["/ready"].append(time.time())
            if any(labels["severity"] == "critical" for labels in self._prometheus.firing()):
                self._reports["an alert"].append(time.time())

    def unreported(self, stalls):
        """A report counts if it still stood in the last third of those 30 s."""
        return [
            f"pool {stall.pool} stood still for {stall.seconds:.0f} s from "
            f"{time.strftime('%X', time.localtime(stall.start))}, and {who} did not say so"
            for stall in stalls
            if stall.seconds > REPORT_SECONDS
            for who, times in self._reports.items()
            if not any(2 / 3 <= (when - stall.start) / REPORT_SECONDS <= 1 for when in times)
        ]
