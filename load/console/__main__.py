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
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import urlopen

import psutil
from playwright.sync_api import Browser

from load.console.journal import busy_cluster
from load.results import at_most, report
from rigs.console import chromium, console_process
from tallyard.cli.output import table
from tallyard.formats.journal_file import write_journal
from tallyard.history.journal import Journal
from tallyard.history.moment import Moment

SMALL = 8
REPEATS = 3
STEPS = 20
READING_MS = 3000
"""How long a view is looked at before a first step back. Further steps follow at once."""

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
        self._latest = range(self.rounds - STEPS, self.rounds)
        self.page = browser.new_page(viewport={"width": 1440, "height": 900})
        self.page.goto(f"{address}/#/search?pool=default")
        self.page.wait_for_selector("h1")
        self._tools = self.page.context.new_cdp_session(self.page)
        self._tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def live_costs(self) -> Iterator[tuple[str, Cost]]:
        for view, fields in self._views().items():
            self.open(view, at=self._latest[0] - 1, **fields)
            yield view, _mean([self.open(view, at=seq, **fields) for seq in self._latest])

    def past_costs(self) -> Iterator[tuple[str, Cost]]:
        for view, fields in self._views().items():
            self._ask("roles", at=1)  # Or a ledger of the last view's rounds would be at hand.
            self.open(view, **fields)
            self.page.wait_for_timeout(READING_MS)
            back = [self.open(view, at=seq, **fields) for seq in reversed(self._latest)]
            yield f"{view}, first step back", back[0]
            yield f"{view}, {STEPS} steps back", _mean(back)
            jumps, steps = [], []
            for seq in self.jumps():
                fields = self._views(seq - 1)[view]
                jumps.append(self.open(view, at=seq, **fields))
                self.page.wait_for_timeout(READING_MS)
                steps.append(self.open(view, at=seq - 1, **fields))
            yield f"{view}, jump", _mean(jumps)
            yield f"{view}, step back after a jump", _mean(steps)

    def _views(self, seq: int = 0) -> dict[str, dict[str, str]]:
        """With the fields of each; the claim is one that was bound by then."""
        steps = self._ask("decisions", at=seq or self._latest[0] - 1, limit=1000)["steps"]
        claim = next(step["message"]["claim"] for step in steps if step["what"] == "bind")
        return {
            "overview": {}, "nodes": {}, "node": {"name": "node-1"}, "roles": {}, "waiting": {},
            "claim": {"name": claim}, "search": {"q": "-12"},
        }  # fmt: skip

    def jumps(self) -> list[int]:
        """One round in each third of the journal, in no order."""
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


def _mean(costs: list[Cost]) -> Cost:
    return Cost(*map(mean, zip(*costs, strict=True)))


def _replay_ms(journal: Path, seq: int) -> float:
    began = time.process_time()
    Journal(files=(journal,)).ledger("default", Moment(round=seq))
    return (time.process_time() - began) * 1000


def measure(browser: Browser, journal: Path, nodes: int, pictures: Path | None) -> dict[str, Cost]:
    if not journal.exists():
        write_journal(journal, busy_cluster(nodes))
    with console_process(journal) as (address, process):
        visit = Visit(browser, address, process.pid)
        costs = dict(visit.live_costs())
        if nodes > SMALL:
            costs |= visit.past_costs()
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
        [view, *map(round, cost), round(small[view].wall) if view in small else ""]
        for view, cost in large.items()
    ]
    columns = ["view", "wall", "server CPU", "page CPU", f"wall at {SMALL}"]
    table(f"Milliseconds at {options.nodes:,} nodes", columns, rows)
    for name, cost in large.items():
        view, is_past, _ = name.partition(",")
        title = f"{name} / live" if is_past else f"{name}, s"
        figure = cost.wall / (large[view].wall if is_past else 1000)
        report([{title: figure}], {title: at_most(2 if is_past else 1)})


if __name__ == "__main__":
    main()
