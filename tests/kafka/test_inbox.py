from types import SimpleNamespace

from tallyard.agents import inbox
from tallyard.agents.inbox import Fetched, Inbox
from tallyard.kafka.inputs import AFTER
from tallyard.model.events import INPUT_TOPICS

ZEROS = dict.fromkeys(INPUT_TOPICS, 0)


def fetched(kind, end=1, headers=()):
    message = SimpleNamespace(offset=0, timestamp=0, value=b"", headers=headers)
    return Fetched(kind, 0, 0, 1, end, [message])


def test_usage_rests_only_at_its_end_and_while_nothing_waits_for_it(monkeypatch):
    monkeypatch.setattr(inbox, "monotonic", lambda: 1.0)
    behind, caught_up = Inbox(ZEROS, ZEROS), Inbox(ZEROS, ZEROS)
    behind.add(fetched("usage", end=2))
    caught_up.add(fetched("usage"))
    assert "usage" in behind.wanted() and "usage" not in caught_up.wanted()
    caught_up.add(fetched("claims", headers=[(AFTER, b"usage:1")]))
    assert [kind for kind, _ in caught_up.take(10, 0)] == ["usage"]
    assert caught_up.wanted()["usage"] == 1
