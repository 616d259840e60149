import pytest

from tests.console import scene
from tests.console.scene import BIG_POOL, ENDED, FIRM, LENT, MINUTE, NODE, ROLE, START, WAITING
from tests.console.serving import console_of
from tests.support.rounds import GPU

pytestmark = pytest.mark.xdist_group("console")


@pytest.fixture
async def console(scene_file):
    async with console_of(scene_file) as opened:
        yield opened


def names(node_map):
    return [node["node"] for node in node_map["nodes"]]


async def test_totals_and_use_are_by_tier(console):
    use = await console.get("use", pool="default")
    by_round = [(each["firm"].get(GPU, 0), each["lent"].get(GPU, 0)) for each in use["samples"]]
    assert by_round == [(0, 0), (4, 0), (0, 0), *[(2, 2)] * 4]
    totals = await console.get("totals", pool="default")
    assert totals == use["samples"][-1]
    assert (totals["capacity"][GPU], totals["placed"], totals["waiting"]) == (6, 2, 2)
    thinned = await console.get("use", pool="default", since="4m ago", points=3)
    assert [each["round"] for each in thinned["samples"]] == [3, 5, 7]


async def test_a_moment_is_a_round_or_a_time(console):
    for at in ("2", "#2", "08:01:30", "2026-03-01T16:01+08:00", "5m ago", str(START + MINUTE)):
        assert (await console.get("totals", pool="default", at=at))["round"] == 2, at
    assert "has 7 rounds" in await console.error(404, "nodes", pool="default", at="8")
    assert "before round 1" in await console.error(404, "nodes", pool="default", at="07:59")


async def test_the_map_is_in_natural_order_and_can_be_narrowed(console):
    async def shown(**wanted):
        return names(await console.get("nodes", pool="default", **wanted))

    assert await shown() == [NODE, "cpu-9", "cpu-10", "gpu-2"]
    assert await shown(offset=1, limit=2) == ["cpu-9", "cpu-10"]
    assert await shown(q="CPU-1") == ["cpu-10"]
    assert await shown(q="rack") == await shown(label="=".join(scene.LABEL)) == [NODE]
    assert await shown(label="rack") == []
    assert await shown(role=scene.PARENT) == [NODE]
    assert await shown(state="failed") == await shown(state="free") == ["gpu-2"]
    assert await shown(state="drained") == ["cpu-9"]
    [then] = (await console.get("nodes", pool="default", at="2", role=ROLE))["nodes"]
    assert then["devices"] == {GPU: [{"count": 4, "state": "bound", "role": ROLE, "tier": "firm"}]}


async def test_use_is_reported_from_the_round_that_brought_it(console):
    assert (await console.get("claim", pool="default", name=FIRM))["live"]["used"] == {"cpu": 3}
    assert (await console.get("node", pool="default", name=NODE, at="4"))["reported"] is None
    assert (await console.get("node", pool="default", name=NODE))["reported"] == START + 4 * MINUTE


async def test_waiting_claims_are_oldest_first_with_their_reasons(console):
    waiting = await console.get("waiting", pool="default")
    reasons = [(each["claim"]["claim"], each["reason"]) for each in waiting["claims"]]
    assert reasons == [(WAITING, "capacity"), (scene.PICKY, "constraints")]
    of_ads = await console.get("waiting", pool="default", role="ads")
    assert (of_ads["total"], of_ads["matching"], of_ads["by_role"]) == (2, 1, {"web": 1, "ads": 1})
    assert (await console.get("waiting", pool="default", offset=2))["claims"] == []


async def test_a_claim_has_only_the_history_up_to_the_moment(console):
    async def steps(**when):
        page = await console.get("claim", pool="default", name=ENDED, **when)
        return [step["what"] for step in page["steps"]], page["live"] is not None, page["trimmed"]

    assert await steps() == (["claim", "bind", "release"], False, False)
    assert await steps(at="2") == (["claim", "bind"], True, False)
    assert "names no claim" in await console.error(404, "claim", pool="default", name=ENDED, at="1")
    decided = await console.get("decisions", pool="default", limit=2)  # Two claims wait.
    assert {step["message"]["claim"] for step in decided["steps"]} == {FIRM, LENT}


async def test_search_covers_every_pool_and_ended_claims(console):
    async def found(q, **when):
        matches = (await console.get("search", q=q, **when))["matches"]
        return [(each["pool"], each["kind"], each["name"], each["detail"]) for each in matches]

    assert (await found("n29"))[0] == (BIG_POOL, "node", "n29", "0 claims")
    assert await found("<s class") == [("default", "claim", ENDED, "ended")]
    assert await found("训练") == [("default", "claim", FIRM, f"bound on {NODE}")]
    assert await found("训练", pool="default", at="3") == []


async def test_a_bad_question_names_its_fault(console):
    cases = [
        (400, "nodes", {}, "pool: choose one of"),
        (404, "nodes", {"pool": "nope"}, "no round of pool 'nope'"),
        (400, "nodes", {"pool": "default", "limt": "3"}, "`limt`; this route takes pool, at, q"),
        (400, "nodes", {"pool": "default", "limit": "0"}, ">= 1 - at `limit`"),
        (400, "nodes", {"pool": "default", "state": "odd"}, "`state`"),
        (400, "node", {"pool": "default"}, "`name`"),
        (404, "node", {"pool": "default", "name": "\0"}, "no node"),
        (400, "roles", {"pool": "default", "at": "noon"}, "at: 'noon' is not a time"),
        (400, "use", {"pool": "default", "since": "-"}, "since: "),
        (404, "totals", {"pool": "default", "at": "9999999999999999d ago"}, "before round 1"),
        (404, "nothing", {}, "no such route"),
    ]
    for status, route, query, says in cases:
        assert says in await console.error(status, route, **query)


async def test_nothing_can_be_changed_through_it(console):
    for method in ("POST", "PUT", "DELETE"):
        async with console.session.request(method, "/api/roles") as reply:
            assert reply.status == 405
