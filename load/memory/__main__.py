"""A real worker's memory with 100,000 nodes and 1,000,000 live claims.

python -m load.memory [--nodes 100000]
"""

import asyncio
import gc
from itertools import islice

import psutil

from load.common.kafka import parser_for
from load.results import at_most, report
from rigs.kafka import prepared, scratch, send_all, until_decided
from rigs.worker import default_worker
from tallyard.formats.events import event_from
from tallyard.simulation.synthetic import ppu_claim, ppu_node

SIZES_ON_A_NODE = (4, 2, 2, 2, 1, 1, 1, 1, 0, 0)
"""Ten claims take 14 of 16 PPUs; two ask for CPU and memory only."""
FIGURE = "worker's resident memory, GB"


def events_of(nodes):
    yield from map(ppu_node, range(nodes))
    for number in range(nodes * len(SIZES_ON_A_NODE)):
        size = SIZES_ON_A_NODE[number % len(SIZES_ON_A_NODE)]
        yield ppu_claim(f"claim-{number}", size, f"team-{number // 10 % 20}")


async def measure(brokers, directory, nodes):
    kafka, events = await prepared(brokers, []), map(event_from, events_of(nodes))
    with default_worker(kafka, directory) as worker:
        process = psutil.Process(worker.wait_ready().process.pid)
        empty = process.memory_info().rss
        while batch := list(islice(events, 50_000)):
            await send_all(kafka, batch)
        await until_decided(kafka)
        full = process.memory_info().rss
        binds = worker.metric('commands_total{pool="default",type="bind"}')
    assert binds == nodes * len(SIZES_ON_A_NODE), f"only {binds} claims were bound"
    return {
        "a worker with no pool, GB": empty / 1e9,
        FIGURE: full / 1e9,
        "bytes for a node and its ten claims": (full - empty) / nodes,
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.set_defaults(runs=1)
    given = parser.parse_args()
    gc.set_threshold(100_000)
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        runs = [asyncio.run(measure(brokers, directory, given.nodes)) for _ in range(given.runs)]
    report(runs, {FIGURE: at_most(2)})


if __name__ == "__main__":
    main()
