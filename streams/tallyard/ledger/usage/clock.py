"""How old a report is, when its producer's clock may be wrong."""

from msgspec import Struct

JITTER_MS = 10_000
SETTLING_MS = 30_000


class ProducerClock(Struct, array_like=True, gc=False):
    """A late report and a slow clock look alike, but only a clock is steadily behind.

    So once reports have kept step with the pool's time for a while, their lag counts as the
    clock's error. A backlog or a repeat never keeps step.
    """

    stamp: int = -1
    """The `time` of the newest report."""
    error: int = 0
    run_lag: int = 0
    run_since: int = -1

    def age(self, stamp: int, now: int) -> int | None:
        """None for a report that a newer one has passed."""
        lag = now - stamp
        if self.run_since < 0 or abs(lag - self.run_lag) > JITTER_MS:
            self.run_lag, self.run_since = lag, now
        elif now - self.run_since >= SETTLING_MS:
            if abs(lag - self.error) > JITTER_MS:
                self.error, self.stamp = lag, -1
            self.run_lag, self.run_since = lag, now
        if stamp < self.stamp:
            return None
        self.stamp, self.error = stamp, min(self.error, lag)
        return lag - self.error
