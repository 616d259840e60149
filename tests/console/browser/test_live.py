"""The whole way: events, a worker, the journal topic, a console with a token, and Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from rigs.console import console_process
from rigs.kafka import flags
from rigs.waiting import wait_for
from tallyard.kafka.local_broker import LocalBroker
from tests.console.scene import FIRM, LENT, NODE
from tests.support.kafka import run_tallyard
from tests.support.rounds import GPU, claim, node

pytestmark = pytest.mark.xdist_group("console")

TOKEN = "0123456789abcdef"
AGE = r"\d+[smh]"


@pytest.fixture
def broker(tmp_path):
    """One of its own, since it is killed."""
    with LocalBroker(tmp_path / "kafka") as local:
        yield local
        local.stop(kill=True)


def test_the_page_follows_a_worker_says_what_is_away_and_recovers(
    page, broker, kafka, start_worker, tmp_path
):
    def send(*events):
        run_tallyard(kafka, "send", "-", stdin="\n".join(map(json.dumps, events)))

    def ask(route, **query):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return page.request.get(f"{address}/api/{route}", params=query, headers=headers).json()

    def expect_state(word, says):
        expect(page.locator("#live")).to_have_text(word)
        expect(page.get_by_role("status")).to_have_text(re.compile(says))

    (token := tmp_path / "token").write_text(TOKEN)
    worker = start_worker(ready=False, partitions=1)
    with console_process(*flags(kafka), "--web-token-file", token) as (address, console):
        assert page.request.get(f"{address}/api/status").status == 401
        page.goto(address.replace("//", f"//anyone:{TOKEN}@") + "/#/nodes")
        main = page.get_by_role("main")
        bound = main.locator(".tile .cell.bound")
        expect(main).to_contain_text("no round yet")
        worker.wait_ready()
        send(node(NODE, {GPU: 4}), claim(FIRM, {GPU: 1}))
        expect(bound).to_have_count(1)
        expect_state("Live", "^$")

        main.locator(".tile").focus()
        send(claim(LENT, {GPU: 2}, tier="lent", role="ads"))
        expect(main.locator(".tile .cell.pale")).to_have_count(2)
        expect(main.locator(".tile")).to_be_focused()
        wait_for(lambda: ask("status")["read_at"])

        worker.kill()
        # By its number, since a worker that is slow to answer Kafka may have added rounds.
        page.get_by_role("slider").fill(str(ask("claim", name=LENT)["steps"][0]["round"] - 1))
        expect(bound).to_have_count(1)
        page.keyboard.press("n")
        expect(bound).to_have_count(3)
        expect_state("No worker", f"No worker is running.*last round was .*{AGE} ago")

        broker.stop(kill=True)
        expect_state("Kafka is away", f"Kafka does not answer.*{AGE} old")
        broker.start()
        start_worker(ready=False, partitions=1)
        send(node("n2", {GPU: 4}))
        expect(main.locator(".tile")).to_have_count(2)
        expect_state("Live", "^$")

        console.kill()
        expect_state("Not connected", f"server does not answer.*{AGE} old")
