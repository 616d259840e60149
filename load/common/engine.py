"""Times the engine alone: events are read beforehand, and records are not written."""

import gc
import time
from contextlib import contextmanager
from itertools import islice

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.model.commands import Bind

ROUND_EVENTS = 200


def rounds_of(events, size=ROUND_EVENTS):
    read = map(event_from, events)
    while batch := list(islice(read, size)):
        yield batch


def engine_after(events):
    engine = Engine("default")
    with no_collection():
        for batch in rounds_of(events, 2000):
            engine.round(0, batch)
    return engine


def seconds_for(engine, rounds):
    """Processor time, and the number of claims bound."""
    rounds = list(rounds)
    start = time.process_time()
    records = [engine.round(0, batch) for batch in rounds]
    spent = time.process_time() - start
    binds = sum(type(command) is Bind for record in records for command in record.commands)
    return spent, binds


@contextmanager
def no_collection():
    """What is made meanwhile is left out of later collections too, as in a worker."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
