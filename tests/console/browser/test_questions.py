"""An operator's everyday questions, asked of a full pool in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from rigs.waiting import wait_for
from tests.console import office
from tests.console.browser.helpers import CUT_OFF, PHONE, link, served, visitor
from tests.support.journals import rounds, saved, tallyard_json
from tests.support.rounds import GPU, claim, node

pytestmark = pytest.mark.xdist_group("console")

SLOW = re.compile(r"api/explanation(?!.*quick)")
VIEWS = [
    ("overview", {}), ("pools", {}), ("nodes", {}), ("node", {"name": "a10"}), ("roles", {}),
    ("role", {"name": "ads"}), ("waiting", {}), ("claim", {"name": "Wait-0"}),
    ("claim", {"name": "guest"}), ("claim", {"name": "slow"}), ("search", {"q": "wait"}),
    ("outlook", {}), ("jobs", {}),
]  # fmt: skip


@pytest.fixture(scope="module")
def office_file(tmp_path_factory):
    return office.write(tmp_path_factory.mktemp("office"))


@pytest.fixture(scope="module")
def address(office_file):
    with served(office_file) as found:
        yield found


def test_a_typed_time_is_the_time_shown_and_linked_in_any_zone(new_page, address):
    links = set()
    for zone in ("Europe/Berlin", "Asia/Shanghai"):
        page = new_page(timezone_id=zone)
        for opened in links:
            page.goto(opened)
            expect(page.locator("#moment")).to_contain_text("2026-03-01 02:10:00 UTC")
        visitor(page, address)("nodes")
        page.get_by_role("textbox", name="Go to").fill("02:10")
        page.keyboard.press("Enter")
        # The round that it falls in was at 01:10.
        expect(page.locator("#moment")).to_have_text("2026-03-01 02:10:00 UTC · round 3")
        expect(page.locator("footer")).to_contain_text("all times are UTC")
        links.add(page.url)
    assert len(links) == 1 and "02%3A10%3A00Z" in links.pop()


def test_a_role_lists_its_running_and_waiting_claims(visit):
    main = visit("roles")
    link(main, "ml").click()
    running, waiting = (main.locator("table").nth(n).locator("tbody tr") for n in (0, 1))
    expect(running.locator("td:first-child")).to_have_text(["train", "owner"])
    cells = ["train", "ana", "ml/vision", "firm", "4 gpu", "a10", "gpu #0\N{EN DASH}3", "4h"]
    expect(running.first.locator("td")).to_have_text(cells)
    expect(waiting.locator("td:first-child")).to_have_text(["cpu-only"])
    link(main, "ana").first.click()
    expect(running.locator("td:first-child")).to_have_text(["train"])
    expect(main).to_contain_text("No claim is waiting.")


def test_a_chosen_claim_stays_chosen_when_it_is_bound(page, visit):
    main = visit("waiting", role="ml", at=office.OWNER_WAITS)
    main.locator(".waiter", has_text="owner").click()
    expect(main.locator(".why h2")).to_have_text("Why owner waits")
    page.keyboard.press("]")
    expect(main.locator(".waiter b")).to_have_text(["cpu-only"])
    expect(main.locator(".why h2")).to_have_text("owner waits no more bound")
    expect(main.locator(".why")).to_contain_text("It was bound on a100")
    expect(main.locator(".why")).to_contain_text("the pool revoked guest on a100 (guarantee)")
    expect(main.locator(".why")).to_contain_text("3 nodes just before the bind")


def test_a_label_s_value_matches_whole(visit):
    main = visit("nodes")
    for text, names in (
        ("A10", ["a10"]),
        ("model=a100", ["a100"]),
        ("a1", ["a10", "a100"]),
        ("T4", []),
        ("T40", ["plain"]),
    ):
        main.get_by_role("searchbox").fill(text)
        expect(main.locator(".tile b")).to_have_text(names)


def test_search_finds_ended_claims_in_any_case_and_counts_them_all(page, visit):
    main = visit("search", q="ÉTUDE-7")
    expect(main.locator("tbody tr").first).to_have_text("Old-étude-7claimended")
    page.get_by_role("searchbox", name="Search").fill("tude")
    expect(main.locator(".more")).to_contain_text(f"12 of {office.ENDED} claims are shown")
    link(main, f"Show all {office.ENDED} claims").click()
    expect(main.locator("a.match")).to_have_count(50)
    link(main, "Next \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}").click()
    expect(main.locator("a.match")).to_have_text(
        [f"Old-étude-{n}" for n in range(50, office.ENDED)]
    )


def test_on_a_phone_the_answer_is_in_view_and_nothing_is_cut_off(page, visit):
    page.set_viewport_size(PHONE)
    main = visit("waiting")
    for name in ("Wait-12", "Wait-20", "Wait-3"):
        main.locator(".waiter", has=page.get_by_text(name, exact=True)).click()
        expect(main.locator(".why h2")).to_have_text(f"Why {name} waits")
        expect(main.locator(".why .summary")).to_be_in_viewport(ratio=1)
    for view, fields in VIEWS:
        visit(view, **fields)
        assert page.evaluate(CUT_OFF) == [], view


@pytest.mark.parametrize(
    ("view", "fields"), [("waiting", {}), ("role", {"name": "ads"})], ids=["waiting", "role"]
)
def test_paging_by_keyboard_keeps_the_focus_and_the_place(page, visit, view, fields):
    pager = visit(view, **fields).locator(".pager")
    for button in (pager.locator("a").last, pager.locator("a").first):
        button.focus()
        for _ in range(2):
            before = pager.text_content()
            page.keyboard.press("Enter")
            expect(pager).not_to_have_text(before)
            expect(button).to_be_focused()
            expect(button).to_be_in_viewport()
            assert page.evaluate("scrollY") > 0


def test_figures_have_units_and_sentences_have_no_code_marks(visit):
    for view, fields in VIEWS:
        text = visit(view, **fields).inner_text()
        assert not re.findall(r"`|\d ?ms\b|\d{10}|\dZ|undefined|null|NaN|\[object", text), view
    rows = visit("roles", at=office.OWNER_WAITS - 1).locator("tbody tr")
    expect(rows.filter(has_text="web")).to_contain_text("less than 1 gpu")
    expect(rows.filter(has_text="ml")).to_contain_text("about 4 gpu")
    expect(rows.filter(has_text="ml")).to_contain_text("1 claim, for 64 cpu")


def test_a_revoked_claim_is_explained_as_on_the_command_line(visit, office_file):
    told = tallyard_json("explain", "guest", "--journal", office_file)
    assert len(told["because"]) == 4 and "owner" in told["because"][0]
    sentences = [each.replace("`", "") for each in (*told["because"], *told["remedies"])]
    expect(visit("claim", name="guest").locator("li")).to_have_text(sentences)


def test_a_claim_that_no_node_could_hold_gets_no_advice_to_tolerate(page, tmp_path):
    tainted = node("a", {GPU: 4}, taints=[{"key": "team", "effect": "NoSchedule"}])
    with served(saved(tmp_path / "j", rounds((0, tainted, claim("big", {GPU: 8}))))) as address:
        main = visitor(page, address)("waiting")
        expect(main.locator(".why li")).to_have_text(["Add a node that is large enough."])


def test_the_outlook_has_windows_plans_starts_and_ends_on_one_axis(visit):
    main = visit("outlook")
    windows, plans, starts, ends = (
        main.locator(".card").nth(n).locator(".lane:not(.axis)") for n in range(4)
    )
    expect(starts.first).to_contain_text("Wait-1")  # They come last, and the view is drawn again.
    expect(windows).to_contain_text("maintenance, new fans; from 2026-03-01 07:00:00 UTC")
    track, mark = (windows.locator(part).bounding_box() for part in (".track", ".track i"))
    parts = (mark["x"] - track["x"]) / track["width"], mark["width"] / track["width"]
    assert parts == pytest.approx((3 / 12, 3 / 12), abs=0.01)
    expect(ends.filter(has_text="train")).to_contain_text("06:00:30 UTC (in 2h), by its time limit")
    expect(plans).to_contain_text(re.compile("Wait-0.*on a10"))
    # Its bar is its wait, which is not the whole period.
    track, mark = (starts.first.locator(part).bounding_box() for part in (".track", ".track i"))
    assert mark["x"] == pytest.approx(track["x"], abs=1) and mark["width"] < track["width"] / 2
    expect(main).to_contain_text(re.compile(r"without a plan, the last at 2026-03-01 1\d:"))
    expect(main.locator(".axis")).to_have_text(["06:0009:0012:0015:00"] * 4)
    link(starts, "Wait-1").click()
    expect(main).to_contain_text(f"Place in line2 of {office.BACKLOG} in its role")
    expect(main).to_contain_text(re.compile(r"Estimated start2026-03-01 0\d:"))


def test_roles_show_remembered_use_and_guarantees_that_cannot_be_met(visit):
    main = visit("roles")
    expect(main.locator(".notice")).to_contain_text("Guarantees add up to 8.5")
    row = main.locator("tbody tr").filter(has_text="ml")
    expect(row).to_contain_text("guarantee cannot be met")
    expect(row.locator("td").last).to_have_text("about 4 gpu")


def test_a_nearly_full_pool_is_not_called_full_or_idle(page, tmp_path):
    events = node("a", {"cpu": 1000}), claim("most", {"cpu": 999}), claim("late", {"cpu": 2})
    with served(saved(tmp_path / "j", rounds((0, *events)))) as address:
        visit = visitor(page, address)
        main = visit("overview")
        expect(main.locator(".figures a").nth(1)).to_have_text(">99%of cpu bound")
        expect(main.locator("tbody .badge")).to_have_text(["bind"])
        expect(visit("jobs")).to_contain_text("Other claims are under their roles")


def test_an_estimate_that_is_still_to_come_is_announced_and_given_up_on_leaving(page, visit):
    held = []
    page.route(SLOW, lambda route: held.append(route))
    why = visit("waiting", name="Wait-1").locator(".why")
    wait_for(lambda: why.is_visible() and held)  # Routes are handled during calls to the page.
    expect(why).to_contain_text("WhenWorking it out")
    held[0].continue_()
    expect(why).to_contain_text("Estimated start")
    expect(why).not_to_contain_text("Working it out")
    with page.expect_request(SLOW):
        page.keyboard.press("[")
    with page.expect_event("requestfailed", lambda request: SLOW.search(request.url)):
        page.keyboard.press("2")
