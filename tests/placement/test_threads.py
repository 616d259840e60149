"""A worker decides each partition on a thread of its own, and they share the process's caches."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tallyard.model.resources import Resources
from tallyard.model.topology import Wiring
from tallyard.placement import devices
from tests.placement.test_devices import bank_of, wired

THREADS = 4


@pytest.fixture
def at_once():
    """Maps a function over cases on several threads, which take turns as often as they can."""
    barrier, interval = Barrier(THREADS), sys.getswitchinterval()

    def work(function, cases):
        try:
            return [(barrier.wait(), function(case))[1] for case in cases]
        except Exception:
            barrier.abort()
            raise

    def run(function, cases):
        with ThreadPoolExecutor(THREADS) as threads:
            return list(threads.map(work, [function] * THREADS, [cases] * THREADS))

    sys.setswitchinterval(1e-6)
    yield run
    sys.setswitchinterval(interval)


def test_threads_choose_the_devices_that_one_alone_does(at_once):
    draw = random.Random(0).choice
    banks = [bank_of(wired(12, lambda *_: draw((1, 1, 1, 2)))) for _ in range(150)]

    def choose(bank):
        return [devices.choose_devices(bank, size, "prefer", "sum") for size in (1000, 2000, 4000)]

    found = at_once(choose, banks)
    graphs = [bank.wiring.layout.graph for bank in banks]
    alone = [devices._Chooser(graph, "sum") for graph in graphs]
    wanted = [[one.choose(0xFFF, size).devices for size in (1, 2, 4)] for one in alone]
    assert found == [wanted] * THREADS


def test_equal_values_made_on_several_threads_are_one_object(at_once):
    def make(number):
        resources = Resources.of({f"r{n}": number + 1 for n in range(20)})
        graph = Wiring(links=((0, number + 1), (number + 1, 0))).layout.graph
        return resources, len(resources.items), graph

    first, *others = at_once(make, range(3000))
    assert others == [first] * (THREADS - 1)
