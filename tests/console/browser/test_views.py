"""Each view in Chromium. Every name holds markup, and has to come out as the same text."""

import re

import pytest
from playwright.sync_api import expect

from rigs.console import console_process
from tallyard.formats.json_form import to_json
from tests.console.browser.helpers import link
from tests.console.scene import (
    BIG_NODES,
    BIG_POOL,
    ENDED,
    FIRM,
    LABEL,
    LENT,
    NODE,
    PARENT,
    PICKY,
    ROLE,
    WAITING,
)
from tests.support.rounds import Pool

pytestmark = pytest.mark.xdist_group("console")

COLOUR = "element => getComputedStyle(element).backgroundColor"
PIXELS = """(canvas, colour) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const wanted = [...colour.match(/\\d+/g).map(Number), 255];
  for (let at = 0; at < data.length; at += 4) {
    if (wanted.every((part, n) => data[at + n] === part)) {
      return { x: (at / 4) % canvas.width + 2, y: Math.floor(at / 4 / canvas.width) + 2 };
    }
  }
}"""


def test_a_chart_that_rises_above_capacity_says_why(page, tmp_path):
    pool = Pool(oversubscription={"estimator": "fixed", "resources": {"cpu": 8}})
    pool.node("n1", {"cpu": 16})
    pool.claim("owner", {"cpu": 16})
    pool.claim("guest", {"cpu": 8}, tier="scavenged")
    (file := tmp_path / "journal.jsonl").write_bytes(b"\n".join(map(to_json, pool.records)))
    with console_process(file) as (served, _):
        page.goto(f"{served}/#/overview?pool=default")
        expect(page.get_by_role("main")).to_contain_text("16 of 16 bound; 8 of that scavenged")


def test_pools_lead_to_a_pool_s_use_by_tier(page, address):
    page.goto(address)
    main = page.get_by_role("main")
    expect(main.locator("h2")).to_have_text([f"{BIG_POOL}4 of 1,200 gpu", "default4 of 6 gpu"])
    link(main, "default").click()
    expect(main.locator(".figures a")).to_have_text(
        [
            "4nodes",
            "67%of gpu bound",
            "2gpu on loan",
            "2claims placed",
            "2waiting",
            "0being revoked",
        ]
    )
    expect(main.locator("h2", has_text="constructor")).to_have_text("constructor0 of 1 bound")
    expect(link(main, FIRM)).to_be_visible()
    chart = main.get_by_role("img", name="Use of nvidia.com/gpu")
    width = chart.bounding_box()["width"]
    chart.hover(position={"x": width * 0.9, "y": 20})
    expect(page.get_by_role("tooltip")).to_contain_text("round 6firm 2lent 2scavenged 0of 6")
    chart.click(position={"x": width * 0.25, "y": 20})
    expect(page.locator("#moment")).to_have_text("2026-03-01 08:01:00 UTC · round 2")
    expect(main.locator(".figures a").nth(2)).to_have_text("0gpu on loan")


def test_the_map_has_a_cell_for_each_device_by_role_and_tier(page, visit):
    main = visit("nodes")
    expect(main.locator(".tile b")).to_have_text([NODE, "cpu-9", "cpu-10", "gpu-2"])
    expect(main.locator(".tile.drained b")).to_have_text("cpu-9")
    expect(main.locator(".tile").last.locator(".cell")).to_have_class(["cell free", "cell failed"])
    tile = main.locator(".tile").first
    paints = "cells => cells.map((cell) => cell.style.getPropertyValue('--colour'))"
    for kind, role in ((".cell:not(.pale)", ROLE), (".cell.pale", "ads")):
        own = link(main, role).locator(".swatch").evaluate_all(paints)
        assert tile.locator(kind).evaluate_all(paints) == own * 2
    tile.hover()
    expect(page.get_by_role("tooltip")).to_contain_text(f"2 gpu: {ROLE}, firm")
    link(main, "By tier").click()
    expect(main.locator(".legend").first).to_contain_text("firmlentfree")
    by_tier = sorted(tile.locator(".cell").evaluate_all(paints))
    assert by_tier == ["var(--firm)"] * 2 + ["var(--lent)"] * 2
    main.get_by_role("searchbox").press_sequentially("cpu-1")
    expect(main.locator(".tile b")).to_have_text(["cpu-10"])
    expect(main.get_by_role("searchbox")).to_be_focused()


def test_a_large_map_is_drawn_and_answers_to_pointer_and_keys(page, visit):
    main = visit("nodes", BIG_POOL)
    canvas, tip = main.locator("canvas"), page.get_by_role("tooltip")
    held = canvas.evaluate(PIXELS, link(main, ROLE).locator(".swatch").evaluate(COLOUR))
    canvas.hover(position=held)
    expect(tip).to_contain_text(f"4 gpu: {ROLE}, firm")
    canvas.click(position=held)
    expect(link(main.locator("table"), "whole")).to_be_visible()
    page.mouse.move(0, 0)
    page.go_back()
    for key, name in (("Home", "n0"), ("End", f"n{BIG_NODES - 1}"), ("ArrowLeft", "n298")):
        canvas.press(key)
        expect(tip.locator("strong")).to_have_text(name)
    canvas.press("Enter")
    expect(main.locator("h1")).to_have_text("Node n298")


def test_a_node_shows_its_links_and_who_holds_what(visit):
    main = visit("node", name=NODE)
    expect(main.locator("h1")).to_have_text(f"Node {NODE}")
    expect(main.locator(".link.inside title")).to_have_text(
        [re.compile(r"0 . 2"), re.compile("1 . 3")]
    )
    held = main.locator(".spot title").all_text_contents()
    assert sorted(text.splitlines()[1] for text in held) == sorted(
        [f"{FIRM}, {ROLE}, firm, bound", f"{LENT}, ads, lent, bound"] * 2
    )
    main.get_by_text("All links").click()
    expect(main.locator(".matrix tr").nth(1).locator("td")).to_have_text(["", "10", "100", "10"])
    link(main, "=".join(LABEL)).click()
    expect(main.locator(".tile b")).to_have_text([NODE])


def test_the_role_tree_shows_guarantees_lending_and_borrowing(visit):
    main = visit("roles")
    rows, none = main.locator("tbody tr"), "\N{EN DASH}"
    expect(rows.locator("td:first-child")).to_have_text([PARENT, ROLE.split("/")[1], "ads", "web"])
    own, ads = (rows.nth(n).locator(".number") for n in (1, 2))
    expect(own).to_have_text(["1", "4 gpu", "5 gpu", "2 gpu", none, "1 gpu"])
    expect(ads).to_have_text(["1", none, none, "2 gpu", "2 gpu", none])
    link(main, "1 claim, for 4 gpu").click()
    expect(main.locator(".waiter b")).to_have_text([WAITING])


def test_waiting_claims_are_explained(visit):
    main = visit("waiting")
    expect(main.locator(".waiter b")).to_have_text([WAITING, PICKY])
    why = main.locator(".why")
    expect(why).to_contain_text("too little nvidia.com/gpu is free")
    expect(link(why, NODE)).to_be_visible()
    main.locator(".waiter").last.click()
    expect(why.locator("h2")).to_have_text(f"Why {PICKY} waits")
    expect(why).to_contain_text(f"Label a node {LABEL[0]}=other")


def test_a_claim_s_history_leads_back_in_time(page, visit):
    main = visit("claim", name=ENDED)
    expect(main.locator(".heading")).to_have_text(f"Claim {ENDED}ended")
    expect(main.locator("tbody .badge")).to_have_text(["claim", "bind", "release"])
    expect(link(main, ROLE)).to_be_visible()
    assert page.title().startswith(ENDED)
    main.locator("a.when").first.click()
    expect(main.locator(".heading .badge")).to_have_text("bound")
    link(main, NODE).first.click()
    expect(main.locator("a.spot", has_text=ENDED)).to_have_count(4)


def test_the_slider_moves_every_view_and_is_in_the_link(page, visit):
    main = visit("nodes")
    expect(main.locator(".tile .cell.bound")).to_have_count(4)
    page.get_by_role("slider").fill("3")
    expect(main.locator(".tile .cell.free")).to_have_count(6)
    page.get_by_role("navigation").get_by_role("link", name="Waiting").click()
    expect(main).to_contain_text("No claim is waiting.")
    page.reload()
    expect(page.locator("#moment")).to_contain_text("round 3")
    page.get_by_role("button", name="Back to the end").click()
    expect(main.locator(".waiter")).to_have_count(2)
    visit("claim", name=FIRM, at=3)
    expect(main).to_contain_text("The journal names no claim")
    link(main, "Look at the present").click()
    expect(main.locator("h1")).to_have_text(f"Claim {FIRM}")


def test_a_reader_who_stays_has_the_round_before_prepared(page, visit):
    with page.expect_response("**/api/_prepare?pool=default&at=7") as at_the_end:
        visit("roles")
    with page.expect_response("**/api/_prepare?pool=default&at=6") as a_step_back:
        page.keyboard.press("[")
    assert at_the_end.value.ok and a_step_back.value.ok


def test_the_keyboard_alone_is_enough(page, visit):
    main, keys, moment = visit("overview"), page.keyboard, page.locator("#moment")
    expect(moment).to_contain_text("round 7")
    keys.press("/")
    keys.type("训练")
    keys.press("Enter")
    expect(main.locator("h1")).to_have_text(f"Claim {FIRM}")
    keys.press("3")
    expect(main.locator("h1")).to_have_text("Nodes")
    for _ in range(15):
        if page.locator(".tile:focus").count():
            break
        keys.press("Tab")
    for key, seq in (("[", 6), ("[", 5), ("]", 6)):
        keys.press(key)
        expect(moment).to_contain_text(f"round {seq}")
    keys.press("Enter")
    expect(main.locator("h1")).to_have_text(f"Node {NODE}")
    keys.press("g")
    keys.type("08:02\n")
    expect(main).to_contain_text("No claim is on this node.")
    assert "at=2026-03-01T08%3A02%3A00Z" in page.url
    keys.press("n")
    expect(moment).to_contain_text("round 7")


def test_the_page_loads_only_from_its_server_and_cannot_be_given_markup(new_page, address):
    page, asked = new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    policy = page.goto(address).headers["content-security-policy"]
    expect(page.locator("h1")).to_have_text("Pools")
    assert all(url.startswith(address) for url in asked)
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    attempt = "() => { try { document.body.innerHTML = '<p>' } catch (e) { return e.name } }"
    assert page.evaluate(attempt) == "TypeError"
