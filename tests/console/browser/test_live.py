"""The whole way: events, a worker, the journal topic, a console with a token, and Chromium."""

import json

import pytest
from playwright.sync_api import expect

from load.console_rig import console_process
from tests.console.scene import FIRM, LENT, NODE
from tests.support.kafka import flags, run_tallyard
from tests.support.rounds import GPU, claim, node

pytestmark = pytest.mark.xdist_group("console")

TOKEN = "0123456789abcdef"


def test_the_page_follows_a_worker(page, kafka, start_worker, tmp_path):
    def send(*events):
        run_tallyard(kafka, "send", "-", stdin="\n".join(map(json.dumps, events)))

    (token := tmp_path / "token").write_text(TOKEN)
    worker = start_worker(ready=False)
    with console_process(*flags(kafka), "--web-token-file", token) as (address, console):
        assert page.request.get(f"{address}/api/status").status == 401
        page.goto(address.replace("//", f"//anyone:{TOKEN}@") + "/#/nodes")
        main = page.get_by_role("main")
        expect(main).to_contain_text("no round yet")
        worker.wait_ready()
        send(node(NODE, {GPU: 4}), claim(FIRM, {GPU: 1}))
        expect(main.locator(".tile .cell.bound")).to_have_count(1)
        expect(page.locator("#live")).to_have_text("Live")

        main.locator(".tile").focus()
        send(claim(LENT, {GPU: 2}, tier="lent", role="ads"))
        expect(main.locator(".tile .cell.pale")).to_have_count(2)
        expect(main.locator(".tile")).to_be_focused()

        worker.kill()
        page.keyboard.press("[")
        expect(main.locator(".tile .cell.bound")).to_have_count(1)
        page.keyboard.press("n")
        expect(main.locator(".tile .cell.bound")).to_have_count(3)

        console.kill()
        expect(page.get_by_role("status")).to_contain_text("does not answer")
        expect(page.locator("#live")).to_have_text("Not connected")
