"""The JSON API, which docs/console.md describes. Names travel in the query: they may hold `/`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, get_type_hints

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta

from tallyard.console import views
from tallyard.console.answers import Answers, NodeFilter, NodeState, Page, decisions
from tallyard.console.feed import Feed
from tallyard.console.picture import Picture
from tallyard.console.store import Store
from tallyard.console.timeline import Absent, Timeline
from tallyard.errors import TallyardError
from tallyard.formats.json_form import json_decoder, shorten, to_json
from tallyard.history.moment import NOW, Moment, parse_moment

log = logging.getLogger(__name__)

_WORTH_COMPRESSING = 16 << 10
_MATCHES_OF_A_KIND = 12
_MOST_MATCHES = 100
_AGE_STEP_MS = 5000
"""So long, an answer about a quiet pool serves everyone who asks."""

_samples = json_decoder(views.Sample)

Offset = Annotated[int, Meta(ge=0, le=10**9)]


class Query(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class When(Query, frozen=True, kw_only=True):
    pool: str | None = None
    at: str | None = None


class Named(When, frozen=True, kw_only=True):
    name: str


class UseQuery(When, frozen=True, kw_only=True):
    since: str | None = None
    points: Annotated[int, Meta(ge=2, le=2000)] = 200


class NodesQuery(When, frozen=True, kw_only=True):
    q: str = ""
    label: str | None = None
    role: str | None = None
    state: NodeState | None = None
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 10_000


class WaitingQuery(When, frozen=True, kw_only=True):
    q: str = ""
    role: str | None = None
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 25


class DecisionsQuery(When, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class SearchQuery(When, frozen=True, kw_only=True):
    q: Annotated[str, Meta(min_length=1)]


class Api:
    def __init__(self, feed: Feed, timeline: Timeline) -> None:
        self._feed, self._timeline = feed, timeline

    def routes(self) -> list[web.RouteDef]:
        answers = (
            self.status, self.totals, self.use, self.decisions, self.nodes, self.node,
            self.roles, self.waiting, self.claim, self.explanation, self.search,
        )  # fmt: skip
        return [web.get(f"/api/{answer.__name__}", _handler(answer)) for answer in answers]

    async def status(self, query: Query) -> bytes:
        return to_json(self._feed.status())

    async def totals(self, query: When) -> bytes:
        return to_json(await self._sample(*self._when(query)))

    async def use(self, query: UseQuery) -> bytes:
        pool, at = self._when(query)
        last, store = await self._sample(pool, at), self._timeline.store(pool)
        since = NOW if query.since is None else self._moment(pool, "since", query.since)
        first = self._timeline.span(pool).first
        earlier = await asyncio.to_thread(_spread, store, first, since, last, query.points)
        return to_json(views.Use(pool=pool, samples=[*earlier, last]))

    async def decisions(self, query: DecisionsQuery) -> bytes:
        pool, at = self._when(query)
        last, store = await self._sample(pool, at), self._timeline.store(pool)
        steps = await asyncio.to_thread(decisions, store, last.round, query.limit)
        return to_json(
            views.Steps(pool=pool, round=last.round, time=last.time, now=last.now, steps=steps)
        )

    async def nodes(self, query: NodesQuery) -> bytes:
        wanted = NodeFilter(query.q, query.label, query.role, query.state)
        return await self._ask(query, Answers.nodes, wanted, Page(query.offset, query.limit))

    async def node(self, query: Named) -> bytes:
        return await self._ask(query, Answers.node, query.name)

    async def roles(self, query: When) -> bytes:
        return await self._ask(query, Answers.roles)

    async def waiting(self, query: WaitingQuery) -> bytes:
        page = Page(query.offset, query.limit)
        return await self._ask(query, Answers.waiting, query.q, query.role, page)

    async def claim(self, query: Named) -> bytes:
        return await self._ask(query, Answers.claim, query.name)

    async def explanation(self, query: Named) -> bytes:
        return await self._ask(query, Answers.explanation, query.name)

    async def search(self, query: SearchQuery) -> bytes:
        """With neither `pool` nor `at`, in every pool."""
        timeline, matches = self._timeline, []
        if query.pool is None and query.at is None:
            places = [(pool, NOW) for pool in sorted(timeline.spans)]
        else:
            places = [self._when(query)]

        def look(picture: Picture) -> list[views.Match]:
            answers = Answers(picture, timeline.store(picture.ledger.pool))
            return list(answers.search(query.q, _MATCHES_OF_A_KIND))

        for pool, at in places:
            matches += await timeline.ask(pool, at, look)
        matches.sort(key=lambda match: match.name != query.q)
        return to_json(views.Matches(matches=matches[:_MOST_MATCHES]))

    async def _ask(self, query: When, question: Callable[..., object], *details: object) -> bytes:
        pool, at = self._when(query)
        now = self._now(at)

        def answer(picture: Picture) -> bytes:
            # The store grows beside an unchanged picture while the past is still being read.
            key = (question, details, now, self._feed.caught_up or self._timeline.rounds_read)
            answers = Answers(picture, self._timeline.store(pool), now)
            return picture.remembered(key, lambda: to_json(question(answers, *details)))

        return await self._timeline.ask(pool, at, answer)

    async def _sample(self, pool: str, at: Moment) -> views.Sample:
        """The store has each round's, so no ledger is rebuilt."""
        timeline = self._timeline
        seq = await timeline.round_at(pool, at)
        found = await asyncio.to_thread(timeline.store(pool).find, Moment(round=seq))
        if found is not None and found[0].round == seq:
            sample: views.Sample = _samples.decode(found[1])
        else:
            sample = await timeline.ask(pool, at, Picture.sample)
        return msgspec.structs.replace(sample, now=max(sample.time, self._now(at)))

    def _now(self, at: Moment) -> int:
        """What ages are counted to, if that is later than the round: a quiet pool has none."""
        clock = self._clock()
        if at.time is not None:
            return at.time if clock is None else min(at.time, clock)
        return clock - clock % _AGE_STEP_MS if clock and at == NOW else 0

    def _clock(self) -> int | None:
        return time.time_ns() // 1_000_000 if self._feed.journal.kafka is not None else None

    def _when(self, query: When) -> tuple[str, Moment]:
        pool = self._timeline.span(query.pool).pool
        return pool, self._moment(pool, "at", query.at)

    def _moment(self, pool: str, field: str, text: str | None) -> Moment:
        def now() -> int:
            return self._clock() or self._timeline.span(pool).now.time

        try:
            return parse_moment(text, now)
        except TallyardError as error:
            raise TallyardError(f"{field}: {error}") from None


def _spread(
    store: Store, first: views.Mark, since: Moment, last: views.Sample, points: int
) -> list[views.Sample]:
    """Rounds before `last`: all, if they are few, and otherwise at even steps of time."""
    if since != NOW and (found := store.find(since)):
        first = found[0]
    steps = range(points - 1)
    if last.round - first.round < points:
        moments = [Moment(round=seq) for seq in range(first.round, last.round)]
    elif first.time == last.time:
        moments = [
            Moment(round=first.round + (last.round - first.round) * n // len(steps)) for n in steps
        ]
    else:
        begin = min(max(first.time, since.time or 0), last.time)
        moments = [Moment(time=begin + (last.time - begin) * n // len(steps)) for n in steps]
    by_round = {mark.round: sample for mark, sample in filter(None, map(store.find, moments))}
    return [_samples.decode(sample) for seq, sample in by_round.items() if seq < last.round]


def _handler(answer: Callable[[Any], Awaitable[bytes]]) -> Handler:
    kind = get_type_hints(answer)["query"]

    async def handle(request: web.Request) -> web.Response:
        try:
            body = await answer(msgspec.convert(dict(request.query), kind, strict=False))
        except msgspec.ValidationError as error:
            known = ", ".join(kind.__struct_fields__) or "no parameter"
            return failure(400, f"{shorten(error).replace('$.', '')}; this route takes {known}")
        except TallyardError as error:
            return failure(404 if isinstance(error, Absent) else 400, str(error))
        except Exception:
            log.exception("could not answer %s", request.raw_path)
            return failure(500, "the console failed; its log has the cause")
        response = web.Response(
            body=body, content_type="application/json", zlib_executor_size=_WORTH_COMPRESSING
        )
        if len(body) > _WORTH_COMPRESSING and "gzip" in request.headers.get("Accept-Encoding", ""):
            response.enable_compression(web.ContentCoding.gzip)
        return response

    return handle


def failure(status: int, reason: str) -> web.Response:
    return web.json_response({"error": reason}, status=status)
