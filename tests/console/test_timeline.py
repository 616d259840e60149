"""What is kept up round by round, or rebuilt from a checkpoint, equals a plain replay."""

import json
import random
from collections import Counter

import pytest

from tallyard.console import timeline
from tallyard.console.answers import Answers, Page
from tallyard.console.node_map import map_node
from tallyard.console.picture import Picture
from tallyard.console.store import Database, Store
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.formats.json_form import to_json
from tallyard.history.describe import pool_view
from tallyard.history.journal import Journal
from tallyard.history.moment import Moment
from tallyard.history.roles import roles_view
from tallyard.ledger import snapshot
from tallyard.ledger.ledger import Ledger
from tallyard.model.quantities import as_number
from tests.console.serving import console_of
from tests.support.workload import Workload

pytestmark = pytest.mark.xdist_group("console")


def history(seed, rounds):
    engine = Engine("default")
    workload = Workload(seed, engine.ledger)
    for number in range(rounds):
        events = workload.next_round() if number else workload.first_round()
        yield engine.round(workload.time, [event_from(event) for event in events])


@pytest.mark.parametrize("seed", range(6))
def test_the_picture_follows_every_round(seed):
    ledger = Ledger("default")
    picture, store = Picture(ledger), Store(Database(), 0)
    for record in history(seed, 100):
        picture.apply(record)
        assert all(picture.drawn(n) == map_node(ledger, node) for n, node in ledger.nodes.items())
        sample = picture.sample()
        assert sample == Picture(ledger).sample()
        if record.seq % 20 == 0:
            bound = Counter(sample.firm.amounts) + Counter(sample.lent.amounts)
            for use in pool_view(ledger).resources:
                assert as_number(bound[use.resource]) == use.bound
            before, answers = snapshot.dump(ledger), Answers(picture, store)
            for waiter in answers.waiting("", None, Page(0, 3)).claims:
                assert answers.explanation(waiter.claim.claim).reason == waiter.reason
            assert snapshot.dump(ledger) == before


async def test_any_past_round_is_as_a_replay_gives_it(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "LEAST_SPACING", 20)
    monkeypatch.setattr(timeline, "MOST_CHECKPOINTS", 4)
    write_journal(path := tmp_path / "journal.avro", history(3, 150))
    async with console_of(path) as console:
        for seq in [1, 2, 150, 149, *random.Random(0).sample(range(1, 150), 12)]:
            ledger = Journal(files=(path,)).ledger(at=Moment(round=seq))
            drawn = [map_node(ledger, node) for _, node in sorted(ledger.nodes.items())]
            assert (await console.get("nodes", at=seq))["nodes"] == json.loads(to_json(drawn))
            assert await console.get("roles", at=seq) == json.loads(to_json(roles_view(ledger)))


async def test_the_oldest_rounds_make_room_and_the_present_stays_whole(tmp_path):
    write_journal(path := tmp_path / "journal.jsonl", history(3, 300))
    async with console_of(path, keep_bytes=150_000) as console:
        [span] = (await console.get("status"))["pools"]
        first = span["first"]["round"]
        assert 1 < first < span["now"]["round"] == 300
        assert "before round" in await console.error(404, "nodes", at=first - 1)
        for seq in (first, 300):
            ledger = Journal(files=(path,)).ledger(at=Moment(round=seq))
            assert await console.get("roles", at=seq) == json.loads(to_json(roles_view(ledger)))
