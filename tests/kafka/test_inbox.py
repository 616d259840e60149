from types import SimpleNamespace

from tallyard.agents.inbox import PATIENCE_SECONDS, TURN_MESSAGES, Inbox, Lane
from tallyard.kafka.inputs import AFTER
from tallyard.kafka.network.fetcher import Fetched
from tallyard.kafka.positions import LaneId
from tallyard.model.events import INPUT_TOPICS


def new_inbox(*more):
    inbox = Inbox(0)
    for kind in (*INPUT_TOPICS, *more):
        inbox.open(Lane(LaneId.of(kind, 0, 0), (kind, 0), "", range(0), None))
    return inbox


def add(inbox, kind, *times, after=None, unfetched=0):
    lane, headers = inbox.lanes[kind], [(AFTER, after)] if after else []
    messages = [
        SimpleNamespace(partition=0, offset=offset, timestamp=time, value=b"", headers=headers)
        for offset, time in enumerate(times, lane.fetched)
    ]
    stop = lane.fetched + len(times)
    inbox.add(lane, Fetched(lane, stop, stop + unfetched, messages))


def taken(inbox, now=0):
    return [kind for kind, _ in inbox.take(500, now)]


def test_messages_are_taken_by_time_and_none_passes_one_that_is_still_to_be_fetched():
    inbox = new_inbox()
    add(inbox, "claims", 1, 2, 5, 9)
    add(inbox, "nodes", 2, 3, unfetched=1)
    assert taken(inbox) == ["claims", "nodes", "claims", "nodes"]
    add(inbox, "nodes", 6)
    assert taken(inbox) == ["claims", "nodes", "claims"]


def test_a_message_that_waits_for_a_usage_report_ends_that_topics_rest():
    inbox = new_inbox()
    inbox.lanes["usage"].rests_until = 1
    add(inbox, "claims", 1, after=b"usage:0")
    assert taken(inbox) == [] and inbox.lanes["usage"].is_wanted(0)
    add(inbox, "usage", 2)
    assert taken(inbox) == ["usage", "claims"]


def test_a_false_after_header_runs_out_of_patience_while_other_input_flows():
    inbox = new_inbox()
    add(inbox, "claims", 1, after=b"nodes:999")
    for now in (0, PATIENCE_SECONDS / 2):
        add(inbox, "nodes", 2)
        assert taken(inbox, now) == ["nodes"]
    add(inbox, "nodes", 2)
    assert taken(inbox, PATIENCE_SECONDS) == ["claims", "nodes"]


def test_two_messages_that_wait_for_each_other_only_delay():
    inbox = new_inbox()
    add(inbox, "claims", 1, after=b"nodes:0")
    add(inbox, "nodes", 2, after=b"claims:0")
    assert taken(inbox) == []
    assert sorted(taken(inbox, PATIENCE_SECONDS)) == ["claims", "nodes"]


def test_a_message_waits_for_as_long_as_the_broker_of_the_one_before_is_away():
    inbox = new_inbox()
    inbox.lanes["nodes"].is_faulty = True
    add(inbox, "claims", 1, after=b"nodes:0")
    assert taken(inbox) == taken(inbox, 10 * PATIENCE_SECONDS) == []


def test_a_sender_gets_one_turn_a_transaction_and_nothing_waits_for_it():
    inbox = new_inbox("from.flood", "from.calm")
    add(inbox, "from.flood", *[1] * (2 * TURN_MESSAGES), after=b"nodes:999", unfetched=10**6)
    add(inbox, "from.calm", 2, unfetched=1)
    add(inbox, "claims", 3)
    assert taken(inbox) == ["from.flood"] * TURN_MESSAGES + ["from.calm", "claims"]
    add(inbox, "from.flood", 4)
    assert taken(inbox) == []
    inbox.next_transaction()
    assert taken(inbox) == ["from.flood"] * TURN_MESSAGES
