import shlex

import pytest
from playwright.sync_api import expect

from tests.console.browser.helpers import CUT_OFF, PHONE, link, served
from tests.support.jobs import a_day_of_jobs, exits, job
from tests.support.journals import rounds, saved
from tests.support.rounds import GPU, node

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<u class=injected>" + "x" * 80
FAILED = 40
COMMAND = ["sh", "-c", "echo 'a b' <u>"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    odd = [
        *job(MARKUP, user=MARKUP),
        *job("many", 0, indexes=range(FAILED), user="cy", command=COMMAND),
    ]
    ends = [
        exits(MARKUP, None, started=False, detail=MARKUP),
        *(exits(f"many_{index}", 1 + index) for index in range(FAILED)),
    ]
    other = rounds((0, node("n", {GPU: 1}), *odd), (1, *ends), pool="odd")
    journal = saved(tmp_path_factory.mktemp("jobs") / "journal.jsonl", [*a_day_of_jobs(), *other])
    with served(journal) as found:
        yield found


def rows_of(page, title):
    card = page.locator(".card", has=page.get_by_role("heading", name=title))
    return card.locator("tbody tr")


def test_a_users_count_leads_to_the_job_and_to_its_error_as_text(page, visit):
    main = visit("overview")
    link(page, "Jobs").click()
    titles = ["User", "Running", "Succeeded", "Failed", "Could not start", "Never ran"]
    expect(main.locator("table").first.locator("th")).to_have_text(titles)
    ann = rows_of(page, "By user").filter(has_text="ann").locator("td")
    expect(ann).to_have_text(["ann", "1", "", "1", "", ""])
    expect(rows_of(page, "Running and waiting")).to_contain_text("tasks: 1 running, 4 waiting")
    ann.nth(3).get_by_role("link").click()
    expect(rows_of(page, "Ended").locator("td")).to_have_text(
        ["train", "ann", "*", "failed status 3", "n1, n2", "1", "1h", "+3h"]
    )
    link(main, "train").click()
    expect(main.locator("h1")).to_have_text("Job train")
    expect(main.locator(".card").first).to_contain_text("train failed (status 3), at +3h.")
    expect(main.locator(".card").first.locator("pre")).to_contain_text("ValueError: <u>")
    expect(main.locator("tbody tr").last).to_contain_text("train failed (status 3)")


def test_an_array_opens_to_its_tasks_and_a_new_filter_starts_at_the_first_page(page, visit):
    main = visit("jobs", pool="odd")
    link(main, f"{FAILED} tasks").click()
    main.locator(".pager a").last.click()
    expect(rows_of(page, "Ended tasks")).to_have_count(FAILED - 25)
    main.get_by_role("searchbox").fill("y_29")
    expect(rows_of(page, "Ended tasks").locator("td:first-child")).to_have_text(["many_29"])


def test_on_a_phone_nothing_is_cut_off_and_names_stay_text(page, visit):
    page.set_viewport_size(PHONE)
    for pool in ("default", "odd"):
        main = visit("jobs", pool=pool)
        assert page.evaluate(CUT_OFF) == []
    link(main, MARKUP).first.click()
    expect(rows_of(page, "Ended")).to_have_count(1)
    assert rows_of(page, "Ended").inner_text().count(MARKUP) == 3
    assert page.evaluate(CUT_OFF) == []


def test_an_arrays_history_comes_in_pages_and_a_task_has_its_own_ending(page, visit):
    main = visit("claim", pool="odd", name="many")
    expect(main.locator("dd code")).to_have_text(shlex.join(COMMAND))
    expect(rows_of(page, "History")).to_have_count(100)
    main.locator(".pager a").last.click()
    expect(rows_of(page, "History").last).to_contain_text("many failed (status 1)")
    link(main, "Its tasks").click()
    link(main, "many_29").click()
    expect(main.locator(".card").first).to_contain_text("many_29 failed (status 30)")


def test_a_live_arrays_page_says_which_task_it_describes(visit):
    titles = visit("claim", name="sweep").locator("h2")
    expect(titles).to_have_text(["Explanationof sweep_1", "Detailsof sweep_0", "History"])
