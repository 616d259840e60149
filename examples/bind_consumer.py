"""Applies one node's binds: each claim gets a directory that lists its devices.

    python examples/bind_consumer.py NODE DIRECTORY

Like every Tallyard program, it reads TALLYARD_BROKERS and TALLYARD_PREFIX.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from tallyard.client import Attempt, Client, LifeCycle, StepFailed, Steps


class Directories(Steps):
    def __init__(self, root: Path) -> None:
        self.root = root

    def place(self, attempt: Attempt) -> Path:
        return self.root / f"claim-{quote(attempt.claim, safe='')}"

    async def prebind(self, attempt: Attempt) -> None:
        try:
            self.place(attempt).mkdir(exist_ok=True)
        except OSError as error:
            raise StepFailed(f"cannot make its directory: {error.strerror}") from None

    async def bind(self, attempt: Attempt) -> None:
        await self.prebind(attempt)  # A claim that did not ask for prebind comes straight here.
        (self.place(attempt) / "devices.json").write_text(json.dumps(attempt.grant.devices or {}))

    async def unreserve(self, attempt: Attempt) -> None:
        shutil.rmtree(self.place(attempt), ignore_errors=True)

    async def revoke(self, attempt: Attempt, deadline: int) -> None:
        await self.unreserve(attempt)


async def main(node: str, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    progress = root / "seen.json"
    seen = json.loads(progress.read_text()) if progress.exists() else {}
    async with Client() as client:
        life_cycle = LifeCycle(client, Directories(root))
        commands = client.commands(from_start=True, after=seen)
        async for command in commands:
            if getattr(command, "node", None) == node:
                await life_cycle.handle(command)
                # Saved after the step, so a crash repeats a step and never skips one.
                (root / "seen.new").write_text(json.dumps(commands.seen))
                (root / "seen.new").replace(progress)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
