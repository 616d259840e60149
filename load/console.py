"""How quickly Chromium shows each view of the console, at 5,000 nodes beside 8.

    python -m load.console [--nodes 5000] [--screenshots DIR]

Each view is opened at a round that the console has not been asked about, as when it is live.
"""

import argparse
import json
import random
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import urlopen

import psutil
from playwright.sync_api import Browser

from load.console_rig import busy_cluster, chromium, console_process
from tallyard.cli.output import table
from tallyard.formats.journal_file import write_journal
from tallyard.history.journal import Journal
from tallyard.history.moment import Moment

SMALL = 8
REPEATS = 5
TARGET_MS = 1000

_OPEN = """async (hash) => {
  const [main, began] = [document.querySelector("main"), performance.now()];
  await new Promise((done) => {
    const watcher = new MutationObserver(() => main.ariaBusy || done(watcher.disconnect()));
    watcher.observe(main, { attributeFilter: ["aria-busy"] });
    location.hash = hash;
  });
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  if (document.title.startsWith("Not found")) throw new Error(main.textContent);
  return performance.now() - began;
}"""


class Cost(NamedTuple):
    """In milliseconds."""

    wall: float
    server: float
    page: float


class Visit:
    """A browser's page on a console that has read its file."""

    def __init__(self, browser: Browser, address: str, pid: int) -> None:
        self._address, self._server = address, psutil.Process(pid)
        while not (status := self._ask("status"))["caught_up"]:
            time.sleep(0.1)
        self.reading_ms, self.rounds = self._server_ms(), status["rounds_read"]
        self.page = browser.new_page(viewport={"width": 1440, "height": 900})
        self.page.goto(f"{address}/#/search?pool=default")
        self.page.wait_for_selector("h1")
        self._tools = self.page.context.new_cdp_session(self.page)
        self._tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def costs(self) -> Iterator[tuple[str, Cost]]:
        first = self.rounds - REPEATS - 1
        placed = self._ask("node", name="node-1", at=first)["claims"][0]["claim"]
        views: dict[str, dict[str, str]] = {
            "overview": {}, "nodes": {}, "node": {"name": "node-1"}, "roles": {}, "waiting": {},
            "claim": {"name": placed}, "search": {"q": "-12"},
        }  # fmt: skip
        steps = [
            {view: self.open(view, at=seq, **fields) for view, fields in views.items()}
            for seq in range(first, self.rounds)
        ]
        for view in views:
            yield view, _median([step[view] for step in steps[1:]])
        back = range(self.rounds - 2, self.rounds - 2 - REPEATS, -1)
        yield "nodes, a round back", _median([self.open("nodes", at=seq) for seq in back])
        yield "nodes, any round", _median([self.open("nodes", at=seq) for seq in self.jumps()])

    def jumps(self) -> list[int]:
        """One round in each fifth of the journal, in no order."""
        seqs = [self.rounds * (2 * n + 1) // (2 * REPEATS) for n in range(REPEATS)]
        return random.Random(0).sample(seqs, REPEATS)

    def open(self, view: str, **fields: object) -> Cost:
        server, page = self._server_ms(), self._page_ms()
        wall = self.page.evaluate(_OPEN, f"#/{view}?{urlencode({'pool': 'default', **fields})}")
        return Cost(wall, self._server_ms() - server, self._page_ms() - page)

    def photograph(self, folder: Path, nodes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for view in ("pools", "overview", "nodes", "node", "roles", "waiting"):
            self.open(view, **({"name": "node-2"} if view == "node" else {}))
            self.page.screenshot(path=folder / f"{nodes}-{view}.png")

    def megabytes(self) -> int:
        return self._server.memory_info().rss >> 20

    def _ask(self, route: str, **query: object) -> Any:
        with urlopen(f"{self._address}/api/{route}?{urlencode(query)}") as reply:
            return json.load(reply)

    def _server_ms(self) -> float:
        return sum(self._server.cpu_times()[:2]) * 1000

    def _page_ms(self) -> float:
        metrics = self._tools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration") * 1000


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def _replay_ms(journal: Path, seq: int) -> float:
    began = time.process_time()
    Journal(files=(journal,)).ledger("default", Moment(round=seq))
    return (time.process_time() - began) * 1000


def measure(browser: Browser, journal: Path, nodes: int, pictures: Path | None) -> dict[str, Cost]:
    if not journal.exists():
        write_journal(journal, busy_cluster(nodes))
    with console_process(journal) as (address, process):
        visit = Visit(browser, address, process.pid)
        costs = dict(visit.costs())
        if pictures:
            visit.photograph(pictures, nodes)
        visit.page.close()
        whole, half = _replay_ms(journal, visit.rounds), _replay_ms(journal, visit.rounds // 2)
        print(
            f"{nodes:,} nodes, {visit.rounds} rounds, {journal.stat().st_size / 1e6:.1f} MB: "
            f"started and read in {visit.reading_ms:,.0f} ms of CPU; {visit.megabytes()} MiB "
            f"after the run. A bare replay: {whole:,.0f} ms, or {half:,.0f} ms to the middle."
        )
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--journals", type=Path, help="keep the journals here, for the next run")
    parser.add_argument("--screenshots", type=Path, metavar="DIR", help="save each view here")
    options = parser.parse_args()
    program = shutil.which("chromium") or parser.error("needs `chromium` on the PATH")
    with TemporaryDirectory() as scratch, chromium(program) as browser:
        folder = options.journals or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        small, large = (
            measure(browser, folder / f"{nodes}.jsonl", nodes, options.screenshots)
            for nodes in (SMALL, options.nodes)
        )
    rows = [
        [
            view,
            *map(round, cost),
            round(small[view].wall),
            round(cost.wall / small[view].wall, 1),
            "met" if cost.wall < TARGET_MS else "missed",
        ]
        for view, cost in large.items()
    ]
    columns = ["view", "wall", "server CPU", "page CPU", f"wall at {SMALL}", "ratio", "under 1 s"]
    table(f"Milliseconds at {options.nodes:,} nodes, medians of {REPEATS}", columns, rows)


if __name__ == "__main__":
    main()
