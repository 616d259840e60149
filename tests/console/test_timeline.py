"""What is kept up round by round, or rebuilt from a checkpoint, equals a plain replay."""

import asyncio
import json
import random
from collections import Counter
from threading import Event
from weakref import WeakSet

import pytest

from rigs.waiting import wait_for
from tallyard.console import past, timeline
from tallyard.console.answers import Answers, Page
from tallyard.console.node_map import map_node
from tallyard.console.picture import Picture
from tallyard.console.store import Database, Store
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.journal_file import write_journal
from tallyard.formats.json_form import to_json
from tallyard.history import estimates
from tallyard.history.describe import pool_view
from tallyard.history.journal import Journal
from tallyard.history.moment import Moment
from tallyard.history.roles import roles_view
from tallyard.ledger import snapshot
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import Bind
from tallyard.model.quantities import as_number
from tests.console.serving import console_of
from tests.kafka.helpers import eventually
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
        assert picture.pool_map() == Picture(ledger).pool_map()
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


async def test_the_oldest_rounds_make_room_and_the_present_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "LEAST_SPACING", 100)  # Rounds go by whole checkpoints.
    write_journal(path := tmp_path / "journal.jsonl", history(3, 300))
    async with console_of(path, keep_bytes=150_000) as console:
        [span] = (await console.get("status"))["pools"]
        first = span["first"]["round"]
        assert 1 < first < span["now"]["round"] == 300
        assert "before round" in await console.error(404, "nodes", at=first - 1)
        for seq in (first, 300):
            ledger = Journal(files=(path,)).ledger(at=Moment(round=seq))
            assert await console.get("roles", at=seq) == json.loads(to_json(roles_view(ledger)))


@pytest.fixture
def loads(monkeypatch):
    """The rounds for which a checkpoint is loaded."""
    seen, load = [], Store.load
    monkeypatch.setattr(Store, "load", lambda store, seq: seen.append(seq) or load(store, seq))
    monkeypatch.setattr(past, "_FORESIGHT_SECONDS", 1000)
    return seen


async def test_steps_back_share_a_rebuild_and_are_as_a_replay_gives_them(tmp_path, loads):
    write_journal(path := tmp_path / "journal.jsonl", history(3, 60))
    async with console_of(path) as console:
        for seq in range(60, 40, -1):
            ledger = Journal(files=(path,)).ledger(at=Moment(round=seq))
            assert await console.get("roles", at=seq) == json.loads(to_json(roles_view(ledger)))
            assert (await console.get("claims", at=seq))["matching"] == len(ledger.claims)
    assert len(loads) == 1


async def test_a_prepared_step_back_loads_nothing_whatever_the_view(tmp_path, monkeypatch, loads):
    monkeypatch.setattr(timeline, "LEAST_SPACING", 20)
    write_journal(path := tmp_path / "journal.jsonl", history(3, 100))
    async with console_of(path) as console:
        for seq, route in [(100, "roles"), (30, "waiting"), (70, "claims"), (69, "jobs")]:
            assert (await console.get("_prepare", at=seq))["round"] == seq
            loads.clear()
            assert (await console.get(route, at=seq - 1))["round"] == seq - 1
            assert (await console.get("outlook", at=seq, quick="true"))["round"] == seq
            assert not loads


async def test_only_the_questions_of_the_view_in_hand_are_foreseen(tmp_path, monkeypatch, loads):
    asked, waiting = [], Answers.waiting
    monkeypatch.setattr(Answers, "waiting", lambda *all: asked.append(1) or waiting(*all))
    write_journal(path := tmp_path / "journal.jsonl", history(3, 60))
    async with console_of(path) as console:
        await console.get("waiting", at=60)
        for seq in (60, 59):
            await console.get("roles", at=seq)
            await console.get("_prepare", at=seq)
        loads.clear()
        for seq in range(58, 40, -1):
            await console.get("roles", at=seq)
    assert (len(asked), loads) == (1, [])


async def test_a_forecast_ends_when_its_reader_leaves(scene_file, monkeypatch):
    began, ended = Event(), Event()

    def endless(*given):
        began.set()
        wait_for(given[-1])
        ended.set()

    monkeypatch.setattr(estimates, "estimates_from", endless)
    async with console_of(scene_file) as console:
        asking = asyncio.create_task(console.get("outlook", pool="default"))
        await eventually(began.is_set)
        asking.cancel()
        await eventually(ended.is_set)


async def test_a_spare_follows_the_present_and_past_pictures_stay_few(tmp_path, monkeypatch, loads):
    monkeypatch.setattr(timeline, "LEAST_SPACING", 20)
    made = WeakSet()
    monkeypatch.setattr(past, "Picture", lambda ledger: made.add(new := Picture(ledger)) or new)
    write_journal(path := tmp_path / "journal.jsonl", history(3, 100))
    async with console_of(path) as console:
        for seq in range(2, 101):
            await console.get("_prepare", at=seq)
        assert loads == [1]
        for seq in random.Random(0).sample(range(1, 100), 20):
            await console.get("roles" if seq % 2 else "_prepare", at=seq)
            assert 1 <= len(made) <= 2


@pytest.mark.parametrize("seed", range(3))
async def test_readers_who_wander_get_the_answers_of_a_plain_replay(tmp_path, monkeypatch, seed):
    """The plain one has no checkpoint, and is asked about each round in order."""
    write_journal(path := tmp_path / "journal.jsonl", records := list(history(seed, 80)))
    claim = next(c.claim for record in records for c in record.commands if type(c) is Bind)
    node = min(Journal(files=(path,)).ledger().nodes)
    views = [
        ("node", {"name": node}), ("roles", {}), ("waiting", {}), ("claims", {}), ("nodes", {}),
        ("claim", {"name": claim}), ("explanation", {"name": claim}), ("search", {"q": "1"}),
        ("explanation", {"name": claim, "quick": "true"}), ("outlook", {"quick": "true"}),
    ]  # fmt: skip

    async def look(console, view, seq):
        route, query = views[view]
        async with console.session.get(f"/api/{route}", params=query | {"at": seq}) as reply:
            assert reply.status in (200, 404)
            return await reply.json()

    async def wander(console, chance):
        view, seq = 0, 80
        for _ in range(80):
            view = chance.choice([view, view, chance.randrange(len(views))])
            seq = chance.choice([seq - 1, seq - 1, seq + 1, seq, chance.randrange(80)]) % 80 or 80
            if chance.random() < 0.4:
                await console.get("_prepare", at=seq)
            seen.append((seq, view, await look(console, view, seq)))

    seen = []
    monkeypatch.setattr(timeline, "LEAST_SPACING", 20)
    async with console_of(path) as console:
        await asyncio.gather(*(wander(console, random.Random(2 * seed + n)) for n in range(2)))
    monkeypatch.setattr(timeline, "LEAST_SPACING", 10**9)
    monkeypatch.setattr(past, "STEPS_FORESEEN", 0)
    async with console_of(path) as plain:
        for seq, view, answer in sorted(seen, key=lambda each: each[:2]):
            assert answer == await look(plain, view, seq), (seq, views[view])
