"""A limit on CPU time, so that a slow engine is reported and not waited for."""

import signal
import time
from contextlib import contextmanager


class OutOfTime(BaseException):
    """Not an `Exception`, which the engine would catch around a plug-in."""


@contextmanager
def cpu_limit(seconds):
    """Interrupts its body, even within a round. That engine is of no further use."""
    end = time.process_time() + seconds

    def check(*_):
        if time.process_time() > end:
            raise OutOfTime

    # A CPU timer would be simpler, but while one is armed Linux counts CPU time in whole ticks.
    before = signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
