"""Whether a real worker's memory stays flat under ever-new ids, roles, shapes and selectors.

python -m load.soak [--minutes 30] [--rate 500]
"""

import asyncio
import random
import time
from itertools import count, islice
from statistics import median

import psutil

from load.common.kafka import parser_for
from load.results import at_most, report
from rigs.kafka import prepared, scratch, until_decided
from rigs.worker import default_worker
from tallyard.client import Client
from tallyard.formats.events import event_from
from tallyard.simulation.synthetic import Churn, ppu_node

NODES, RACKS = 1000, 50
GROWTH = "last third / middle third"


def ever_new():
    """The standard churn, in which nothing is ever named or asked for twice."""
    churn, chance = Churn(NODES), random.Random(0)
    for number in count():
        event = churn.next() | {"id": f"event-{number}"}
        if event["type"] == "claim":
            racks = [f"rack-{n}" for n in chance.sample(range(RACKS), RACKS // 2)]
            event["role"] = f"org-{number // 500}/team-{number // 20}"
            event["selector"] = {"rack": [*racks, f"planned-{number}"]}
            event["resources"] |= {"memory": 2**33 + number}
        yield event


async def memory_over_time(brokers, directory, seconds, rate):
    nodes = [ppu_node(n) | {"labels": {"rack": f"rack-{n % RACKS}"}} for n in range(NODES)]
    kafka, events, samples = await prepared(brokers, [*map(event_from, nodes)]), ever_new(), []
    with default_worker(kafka, directory) as worker:
        process, began = psutil.Process(worker.wait_ready().process.pid), time.monotonic()
        async with Client(kafka) as client:
            for second in range(1, seconds + 1):
                await client.send(*islice(events, rate))
                await asyncio.sleep(began + second - time.monotonic())
                samples.append(process.memory_info().rss / 2**20)
                if second % 60 == 0:
                    print(f"minute {second // 60}: {samples[-1]:.0f} MiB", flush=True)
        await until_decided(kafka, 60)
        binds = worker.metric('commands_total{pool="default",type="bind"}')
    assert binds > 0.4 * rate * seconds, f"only {binds} claims were bound"
    return samples


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=int, default=500, help="Events a second.")
    given = parser.parse_args()
    with scratch(given.brokers, given.broker_nodes) as (directory, brokers, _):
        samples = asyncio.run(memory_over_time(brokers, directory, 60 * given.minutes, given.rate))
    third = len(samples) // 3
    middle, last = median(samples[third : 2 * third]), median(samples[2 * third :])
    figures = {"middle third, MiB": middle, "last third, MiB": last, GROWTH: last / middle}
    report([figures], {GROWTH: at_most(1.03)})


if __name__ == "__main__":
    main()
