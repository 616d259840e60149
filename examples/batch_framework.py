"""Runs a batch of one-core tasks on whatever the pool offers, lent resources included.

    python examples/batch_framework.py TASKS [SECONDS_EACH]

A task only sleeps. Like every Tallyard program, it reads TALLYARD_BROKERS and TALLYARD_PREFIX.
"""

import asyncio
import re
import sys

from tallyard.client import Client, Framework
from tallyard.model.commands import Bind, Offer, Reject, Revoke


class Batch:
    def __init__(self, framework: Framework, count: int, seconds: float) -> None:
        self.framework, self.seconds = framework, seconds
        self.unfinished = {f"task-{number}" for number in range(count)}
        self.running: dict[str, asyncio.Task[None]] = {}
        self.finished = asyncio.Event()

    async def schedule(self) -> None:
        async for command in self.framework:
            match command:
                case Offer():
                    await self.answer(command)
                case Bind(claim=name, node=node):
                    self.running[name] = asyncio.create_task(self.work(name, node))
                case Revoke(claim=name) if name in self.running:
                    self.running.pop(name).cancel()
                    await self.framework.release(name)
                    await self.framework.revive()
                case Reject(reason=reason):
                    print(f"trying again: {reason}")
                    await self.framework.revive()

    async def answer(self, offer: Offer) -> None:
        waiting = sorted(self.unfinished - self.framework.claims)
        cores = offer.resources.amounts.get("cpu", 0) // 1000
        if not waiting:
            await self.framework.suppress()
        claims = [
            {"claim": name, "resources": {"cpu": 1}, "tier": offer.tier} for name in waiting[:cores]
        ]
        if claims:
            await self.framework.accept([offer], claims, refuse_ms=0)
        else:
            await self.framework.decline([offer], refuse_ms=1000)

    async def work(self, name: str, node: str) -> None:
        await asyncio.sleep(self.seconds)
        del self.running[name]
        self.unfinished.remove(name)
        await self.framework.release(name)
        print(f"{name} ran on {node}")
        if not self.unfinished and not self.framework.claims:
            self.finished.set()


async def main(count: int, seconds: float) -> None:
    async with (
        Client() as client,
        Framework(client, "batch", ["batch"], capabilities=["lent"]) as framework,
        asyncio.TaskGroup() as tasks,
    ):
        batch = Batch(framework, count, seconds)
        scheduling = tasks.create_task(batch.schedule())
        await batch.finished.wait()
        scheduling.cancel()


if __name__ == "__main__":
    if not re.fullmatch(r"[1-9]\d*( \d*\.?\d+)?", " ".join(sys.argv[1:])):
        sys.exit(__doc__)
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 1.0))
