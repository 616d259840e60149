import pytest

from tests.support.rounds import GPU, Pool


@pytest.fixture
def pool():
    pool = Pool()
    pool.node("n", {"cpu": 4, GPU: 2})
    return pool


def answer(kind, *offers, **fields):
    names = [offer["offer"] for offer in offers]
    return {"type": kind, "framework": offers[0]["framework"], "offers": names, **fields}


def task(name, resources, **fields):
    return {"claim": name, "resources": resources, **fields}


def test_an_accept_binds_its_claims_and_declines_the_rest(pool):
    offer = pool.subscribe("f", "ml").one("offer", role="ml", resources={"cpu": 4, GPU: 2})
    pool.send(answer("accept", offer, claims=[task("a", {GPU: 1})])).one("bind", role="ml")
    assert pool.tick(4999) == []
    pool.tick(5000).one("offer", resources={"cpu": 4, GPU: 1})


def test_an_accept_beyond_its_offer_binds_nothing_and_counts_as_a_decline(pool):
    offer = pool.subscribe("f", "ml").one("offer")
    claims = [task("a", {"cpu": 3}), task("b", {"cpu": 3})]
    assert pool.send(answer("accept", offer, claims=claims)).kinds == ["reject"]
    assert not pool.ledger.offers
    assert not pool.ledger.claims


@pytest.mark.parametrize("is_known", [False, True])
def test_an_accept_in_the_round_of_a_window_is_rejected_and_not_bound_elsewhere(pool, is_known):
    offer = pool.subscribe("f", "ml").one("offer")
    window = {"type": "window", "window": "w", "nodes": ["n"], "from": 100}
    pool.node("other", {"cpu": 4})
    if is_known:
        pool.send(window)
    accept = answer("accept", offer, claims=[task("a", {"cpu": 1})])
    commands = pool.send(accept, *[window] * (not is_known), time=100)
    assert "window 'w'" in commands.one("reject")["reason"]
    assert not pool.ledger.claims


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(("booked_for", "tier"), [("eng", "firm"), ("ads", "lent")])
def test_a_booking_that_lets_an_accept_in_does_not_reject_it(pool, is_known, booked_for, tier):
    offer = pool.subscribe("f", "eng/ml").one("offer")
    window = {"type": "window", "window": "w", "nodes": ["n"], "from": 100, "role": booked_for}
    if is_known:
        pool.send(window)
    accept = answer("accept", offer, claims=[task("a", {"cpu": 1}, tier=tier)])
    pool.send(accept, *[window] * (not is_known), time=100).one("bind", node="n", tier=tier)


@pytest.mark.parametrize(
    ("period", "answered"),
    [({"from": 10**9}, "bind"), ({"from": 0, "until": 50}, "bind"), ({"from": 2000}, "reject")],
)
def test_a_window_rejects_an_accept_only_if_a_claim_would_run_into_it(pool, period, answered):
    offer = pool.subscribe("f", "ml").one("offer")
    accept = answer("accept", offer, claims=[task("a", {"cpu": 1}, max_run_ms=1000)])
    window = {"type": "window", "window": "w", "nodes": ["n"], **period}
    pool.send(accept, window, time=100).one(answered)


def test_no_firm_offer_stays_open_once_the_reservation_that_met_a_guarantee_is_offered():
    pool = Pool()
    pool.node("open", {"cpu": 2})
    pool.node("kept", {"cpu": 2}, reservations={"eng": {"cpu": 2}})
    pool.role("eng/ml", guarantee={"cpu": 2})
    pool.subscribe("f", "eng/web")
    assert [offer.node for offer in pool.ledger.offers.values()] == ["kept"]
    assert pool.tick(1) == []


def test_a_declined_node_goes_to_the_next_framework_and_revive_forgets_declines(pool):
    offer = pool.subscribe("f", "a").one("offer")
    pool.subscribe("g", "b")
    other = pool.send(answer("decline", offer, refuse_ms=10**6)).one("offer", framework="g")
    assert pool.send(answer("decline", other, refuse_ms=10**6)) == []
    pool.send({"type": "revive", "framework": "f"}).one("offer", framework="f")


def test_a_suppressed_role_gets_no_offers(pool):
    offer = pool.subscribe("f", "a", "b").one("offer")
    suppress = {"type": "suppress", "framework": "f", "roles": ["a"]}
    pool.send(suppress, answer("decline", offer, refuse_ms=0)).one("offer", role="b")


def test_a_framework_that_sits_on_offers_starves_nobody(pool):
    pool.subscribe("sits", "a")
    pool.subscribe("works", "b")
    later = pool.tick(60_000)
    later.one("rescind", reason="timeout")
    later.one("offer", framework="works")
    assert pool.claim("direct", {"cpu": 4}).kinds[:2] == ["rescind", "bind"]


def test_what_others_are_guaranteed_is_offered_lent_and_only_with_the_capability(pool):
    pool.role("ml", guarantee={"cpu": 3, GPU: 2})
    pool.subscribe("f", "ads").one("offer", tier="firm", resources={"cpu": 1})
    lent = pool.subscribe("f", "ads", capabilities=["lent"]).one("offer", tier="lent")
    assert lent["resources"] == {"cpu": 3, GPU: 2}
    pool.send(answer("accept", lent, claims=[task("a", {GPU: 1}, tier="firm")])).one("reject")


@pytest.mark.parametrize(
    "event",
    [
        {"type": "node_drain", "node": "n"},
        {"type": "node_down", "node": "n"},
        {"type": "node_up", "node": "n", "resources": {"cpu": 1}},
        {"type": "device_health", "node": "n", "resource": GPU, "device": 1, "healthy": False},
        {"type": "role", "role": "a", "limit": {"cpu": 1}},
        {"type": "role", "role": "other", "guarantee": {"cpu": 1}},
        {"type": "subscribe", "framework": "f", "roles": ["b"]},
        {"type": "unsubscribe", "framework": "f"},
    ],
)
def test_an_offer_that_could_no_longer_be_made_is_rescinded(pool, event):
    offer = pool.subscribe("f", "a").one("offer")
    pool.send(event).one("rescind", offer=offer["offer"])


def test_an_offer_is_rescinded_when_a_guarantee_loses_another_node_of_its_model():
    pool = Pool()
    for name in ("new-1", "new-2", "old"):
        pool.node(name, {GPU: 4}, labels={"model": name[:3]})
    pool.role("llm", guarantee={GPU: 4}, selector={"model": "new"})
    offers = {each["node"]: each["offer"] for each in pool.subscribe("f", "a").of("offer")}
    assert offers.keys() == {"new-1", "old"}
    pool.send({"type": "node_drain", "node": "new-2"}).one("rescind", offer=offers["new-1"])


def test_claims_stay_charged_to_a_role_that_their_framework_drops(pool):
    offer = pool.subscribe("f", "a").one("offer")
    pool.send(answer("accept", offer, claims=[task("t", {"cpu": 3})]))
    pool.subscribe("f", "b")
    assert pool.ledger.roles["a"].used == {"cpu": 3000}


def test_a_shared_device_is_not_offered(pool):
    pool.claim("half", {GPU: 0.5})
    assert pool.subscribe("f", "a").one("offer")["resources"][GPU] == 1


def test_a_guarantee_of_less_than_a_whole_device_makes_no_offer_firm():
    pool = Pool(revocable_by_default=True)
    pool.node("n", {"cpu": 4, GPU: 2})
    pool.role("a", guarantee={GPU: 0.5})
    assert [each["tier"] for each in pool.subscribe("f", "a", capabilities=["lent"])] == ["lent"]


def accepting(offer, **claims):
    specs = [{"claim": n, "resources": r, "tier": offer["tier"]} for n, r in claims.items()]
    names = {"framework": offer["framework"], "offers": [offer["offer"]]}
    return {"type": "accept", "claims": specs, **names}


@pytest.mark.parametrize("both", [False, True])
def test_an_accept_of_a_lent_reservation_leaves_the_firm_offer_whole(both):
    pool = Pool()
    pool.node("n", {"cpu": 4}, reservations={"owner": {"cpu": 2}})
    firm, lent = pool.subscribe("f", "a", capabilities=["lent"])
    accepts = [accepting(lent, soft={"cpu": 2}), accepting(firm, hard={"cpu": 2})]
    commands = pool.send(*accepts[: 1 + both])
    assert commands.kinds == ["bind"] * (1 + both)
    commands.one("bind", claim="soft", reserved_for="owner")


@pytest.mark.parametrize(
    ("shares", "kinds"), [((0.6, 0.6, 0.6), ["reject"]), ((0.4, 0.4, 0.6, 0.6), ["bind"] * 4)]
)
def test_shares_in_an_accept_open_no_more_devices_than_were_offered(shares, kinds):
    pool = Pool()
    pool.role("a", limit={GPU: 2})
    pool.node("n", {GPU: 4})
    (offer,) = pool.subscribe("f", "a")
    pool.subscribe("g", "b").one("offer", resources={GPU: 2})
    claims = {f"c{i}": {GPU: share} for i, share in enumerate(shares)}
    assert pool.send(accepting(offer, **claims)).kinds == kinds


def test_an_offer_has_its_nodes_labels_for_a_framework_that_asks():
    pool = Pool()
    pool.node("n1", {"cpu": 1}, labels={"rack": "r1"})
    assert "labels" not in pool.subscribe("old", "a").one("offer")
    pool.send({"type": "unsubscribe", "framework": "old"})
    assert pool.subscribe("new", "a", capabilities=["labels"]).one("offer")["labels"] == {
        "rack": "r1"
    }
