"""The JSON API of docs/inspecting.md. Names travel in the query: they may hold `/`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Meta
from msgspec.structs import replace

from tallyard.console import views
from tallyard.console.answers import Activity, Answers, ClaimFilter, Page, decisions, nodes_on
from tallyard.console.feed import Feed
from tallyard.console.jobs import JobFilter
from tallyard.console.outlook import Estimates, Forecasts, outlook
from tallyard.console.past import Absent, Question
from tallyard.console.picture import Picture
from tallyard.console.pool_map import NodeFilter, NodeState
from tallyard.console.search import Found, merged, search
from tallyard.console.store import Store
from tallyard.console.timeline import Timeline
from tallyard.errors import TallyardError
from tallyard.formats.json_form import json_decoder, shorten, to_json
from tallyard.history.moment import NOW, Moment, parse_moment
from tallyard.history.views import AsOf, Explanation
from tallyard.ledger.snapshot import dump
from tallyard.model.commands import Command

log = logging.getLogger(__name__)

T = TypeVar("T")

_EXPLANATIONS_KEPT = 1000
_WORTH_COMPRESSING = 16 << 10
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


class ExplanationQuery(Named, frozen=True, kw_only=True):
    quick: bool = False


class OutlookQuery(When, frozen=True, kw_only=True):
    hours: Annotated[int, Meta(ge=1, le=24 * 366)] = 12
    limit: Annotated[int, Meta(ge=1, le=1000)] = 25
    quick: bool = False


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


class ClaimsQuery(When, frozen=True, kw_only=True):
    role: str | None = None
    user: str | None = None
    state: Activity | None = None
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class JobsQuery(When, frozen=True, kw_only=True):
    user: str | None = None
    state: views.JobsState | None = None
    q: str = ""
    array: str | None = None
    since: str | None = None
    live_offset: Offset = 0
    ended_offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 25


class DecisionsQuery(When, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class SearchQuery(When, frozen=True, kw_only=True):
    q: Annotated[str, Meta(min_length=1)]
    kind: views.MatchKind | None = None
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 12


class Api:
    def __init__(self, feed: Feed, timeline: Timeline) -> None:
        self._feed, self._timeline = feed, timeline
        self._forecasts = Forecasts()
        self._explained: dict[Hashable, Explanation] = {}

    def routes(self) -> list[web.RouteDef]:
        answers = (
            self.status, self.totals, self.use, self.decisions, self.nodes, self.node,
            self.roles, self.waiting, self.claims, self.claim, self.explanation, self.search,
            self.outlook, self.jobs,
        )  # fmt: skip
        return [web.get(f"/api/{answer.__name__}", _handler(answer)) for answer in answers]

    def private_routes(self) -> list[web.RouteDef]:
        """For the page alone; they may change."""
        return [web.get("/api/_prepare", _handler(self.prepare))]

    async def status(self, query: Query) -> bytes:
        return to_json(self._feed.status())

    async def totals(self, query: When) -> bytes:
        return to_json(await self._sample(*self._when(query)))

    async def prepare(self, query: When) -> bytes:
        """Answers as `totals`, once that round and the one before it are quick to ask about."""
        then = await self._sample(*self._when(query))
        await self._timeline.prepare(then.pool, then.round)
        return to_json(then)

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
        page, (pool, at) = Page(query.offset, query.limit), self._when(query)
        if at != NOW:
            then = await self._sample(pool, at)
            if drawn := await self._timeline.past_map(pool, then.round):
                as_of = {name: getattr(then, name) for name in AsOf.__struct_fields__}
                return to_json(await asyncio.to_thread(nodes_on, drawn, as_of, wanted, page))
        return await self._ask(query, Answers.nodes, wanted, page)

    async def node(self, query: Named) -> bytes:
        return await self._ask(query, Answers.node, query.name)

    async def roles(self, query: When) -> bytes:
        return await self._ask(query, Answers.roles)

    async def waiting(self, query: WaitingQuery) -> bytes:
        page = Page(query.offset, query.limit)
        return await self._ask(query, Answers.waiting, query.q, query.role, page)

    async def claims(self, query: ClaimsQuery) -> bytes:
        wanted = ClaimFilter(query.role, query.user, query.state)
        return await self._ask(query, Answers.claims, wanted, Page(query.offset, query.limit))

    async def jobs(self, query: JobsQuery) -> bytes:
        since = self._moment(self._when(query)[0], "since", query.since)
        if since.round is not None:
            raise TallyardError("since: give a time, such as '2d ago'")
        wanted = JobFilter(query.user, query.state, query.q, query.array, since.time or 0)
        offsets = query.live_offset, query.ended_offset
        return await self._ask(query, Answers.jobs, wanted, offsets, query.limit)

    async def claim(self, query: Named) -> bytes:
        return await self._ask(query, Answers.claim, query.name)

    async def explanation(self, query: ExplanationQuery) -> bytes:
        """The whole of it needs a forecast, or the ledger of another moment."""
        if query.quick:
            return await self._ask(query, Answers.explanation, query.name)
        (pool, at), name = self._when(query), query.name
        found, step = await self._look(query, lambda answers: answers.decisive_step(name))
        if found.state == "waiting":
            return to_json(
                replace(found, estimate=(await self._estimates(pool, at)).get(found.claim))
            )
        if step is None or not isinstance(step.message, Command):
            return to_json(found)
        key = pool, name, step.message.seq, found.state, found.summary
        if key not in self._explained:
            then = await self._timeline.before(pool, step.round, step.message.seq)
            whole = await self._look(query, lambda answers: answers.explanation_with(name, then))
            if (whole.state, whole.reason) != (found.state, found.reason):
                return to_json(found)  # It has moved on meanwhile.
            if len(self._explained) >= _EXPLANATIONS_KEPT:
                self._explained.clear()
            self._explained[key] = whole
        return to_json(
            replace(self._explained[key], round=found.round, time=found.time, now=found.now)
        )

    async def outlook(self, query: OutlookQuery) -> bytes:
        pool, at = self._when(query)
        estimates = {} if query.quick else await self._estimates(pool, at)
        details = estimates, self._now(at), query.hours * 3_600_000, query.limit
        return to_json(await self._timeline.ask(pool, at, lambda p: outlook(p.ledger, *details)))

    async def search(self, query: SearchQuery) -> bytes:
        """With neither `pool` nor `at`, in every pool."""
        timeline, found = self._timeline, []
        if query.pool is None and query.at is None:
            places = [(pool, NOW) for pool in sorted(timeline.spans)]
        else:
            places = [self._when(query)]

        def look(picture: Picture) -> list[Found]:
            ledger = picture.ledger
            return search(ledger, timeline.store(ledger.pool), query.q, query.offset + query.limit)

        key = search, query.q, query.offset + query.limit
        for pool, at in places:
            found += await timeline.ask(pool, at, look, key, Question(key, look))
        found = [each for each in found if query.kind in (None, each.kind)]
        return to_json(merged(found, query.q, query.offset, query.limit))

    async def _estimates(self, pool: str, at: Moment) -> Estimates:
        snapshot = partial(self._timeline.ask, pool, at, lambda picture: dump(picture.ledger))
        return await self._forecasts.of(await self._sample(pool, at), at == NOW, snapshot)

    async def _look(self, query: When, question: Callable[[Answers], T]) -> T:
        """As `_ask`, for an answer that is not kept."""
        pool, at = self._when(query)
        store, now = self._timeline.store(pool), self._now(at)
        return await self._timeline.ask(pool, at, lambda p: question(Answers(p, store, now)))

    async def _ask(self, query: When, question: Callable[..., object], *details: object) -> bytes:
        pool, at = self._when(query)

        def asked(now: int) -> Question:
            def answer(picture: Picture) -> bytes:
                # The store grows beside an unchanged picture while the past is still being read.
                key = (question, details, now, self._feed.caught_up or self._timeline.rounds_read)
                answers = Answers(picture, self._timeline.store(picture.ledger.pool), now)
                return picture.remembered(key, lambda: to_json(question(answers, *details)))

            return Question((question, details, now), answer)

        # A round is asked about with no `now`, and its map seldom needs a ledger.
        expected = None if question is Answers.nodes else asked(now=0)
        key, answer = asked(self._now(at))
        body: bytes = await self._timeline.ask(pool, at, answer, key, expected)
        return body

    async def _sample(self, pool: str, at: Moment) -> views.Sample:
        """The store has each round's, so no ledger is rebuilt."""
        timeline = self._timeline
        seq = await timeline.round_at(pool, at)
        found = await asyncio.to_thread(timeline.store(pool).find, Moment(round=seq))
        if found is not None and found[0].round == seq:
            sample: views.Sample = _samples.decode(found[1])
        else:
            sample = await timeline.ask(pool, at, Picture.sample)
        return replace(sample, now=max(sample.time, self._now(at)))

    def _now(self, at: Moment) -> int:
        """What ages are counted to, if that is later than the round: a quiet pool has none."""
        clock = self._feed.clock()
        if at.time is not None:
            return at.time if clock is None else min(at.time, clock)
        return clock - clock % _AGE_STEP_MS if clock and at == NOW else 0

    def _when(self, query: When) -> tuple[str, Moment]:
        pool = self._timeline.span(query.pool).pool
        return pool, self._moment(pool, "at", query.at)

    def _moment(self, pool: str, field: str, text: str | None) -> Moment:
        def now() -> int:
            return self._feed.clock() or self._timeline.span(pool).now.time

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
