"""Reading events and rounds from JSON."""

import json

import pytest

from tallyard.formats.events import event_from, read_event, read_round
from tallyard.formats.json_form import to_json
from tallyard.model.events import Claim, Decline, Invalid, Release, Tick
from tallyard.model.values import MAX_DEPTH, MAX_EVENT_BYTES

CLAIM = {"type": "claim", "pool": "p", "time": 9, "claim": "a", "resources": {"cpu": 1}}


def read(fields):
    return read_event(json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"type": "clam"}, "type: 'clam' is not a type of event; did you mean `claim`?"),
        ({"type": None}, "type: missing; give one of node_up, "),
        ({"type": "resume"}, "type: 'resume' is not a type of event"),
        ({"type": "invalid", "reason": "x"}, "type: 'invalid' is not a type of event"),
        ({"tier": "gold"}, "tier: 'gold' is not valid; give one of firm, lent, scavenged"),
        ({"prority": 1}, "unknown field 'prority'; did you mean `priority`?"),
        ({"prority": None}, "unknown field 'prority'"),
        ({"priority": "high"}, "priority: give a whole number from -2147483648 to 2147483647"),
        ({"priority": 10**400}, "priority: give a whole number"),
        ({"prebind": 1}, "prebind: give true or false"),
        ({"resources": None}, "resources: missing; give a map such as"),
        ({"resources": {"cpu": -1}}, "resources: 'cpu': -1 is not an amount"),
        ({"resources": {"cpu": True}}, "resources: 'cpu': True is not an amount"),
        ({"resources": {"cpu": 1e300}}, "is too large"),
        ({"resources": {"cpu": float("nan")}}, "resources: 'cpu': 'NaN' is not an amount"),
        ({"role": float("inf")}, "Infinity is not a JSON value"),
        ({"role": "r" * 513}, "role: give a string of 1 to 512 characters"),
        ({"role": "\ud800"}, "valid Unicode"),
        ({"gang": {"name": "g"}}, "gang.size: missing; give a whole number from 1 to 1024"),
        ({"selector": {"": "x"}}, "selector: each key must be a string of 1 to 512 characters"),
        ({"selector": {"zone": None}}, "selector[...]: give a string"),
        ({"tolerations": [{"operator": "Is"}]}, "tolerations[0].operator: 'Is' is not valid"),
        ({"command": ["x" * MAX_EVENT_BYTES]}, "at most 1000000 bytes (1 MB)"),
        ({"command": json.loads("[" * 32 + "]" * 32)}, "nested at most 32 deep"),
    ],
)
def test_a_bad_event_says_why_and_keeps_its_place(change, reason):
    found = read(CLAIM | change)
    assert reason in found.reason
    assert (found.pool, found.time, found.claim) == ("p", 9, "a")

    pool, time, events = read_round(json.dumps([CLAIM | change, {"type": "tick", "pool": "p"}]))
    assert (pool, time, events) == ("p", 9, (found, Tick(pool="p")))


@pytest.mark.parametrize("field", ["type", "tier", "resources", "priority", "pool", "claim", None])
def test_no_more_than_an_excerpt_is_echoed(field):
    long = "\x1b[2J\n" + "z" * 100_000
    found = read(CLAIM | {field or long: long})
    assert len(to_json(found)) < 900
    assert found.reason.isprintable()


def test_the_limits_are_reached_before_they_are_passed():
    padding = MAX_EVENT_BYTES - len(json.dumps(CLAIM | {"command": [""]}))
    assert isinstance(read(CLAIM | {"command": ["x" * padding]}), Claim)
    assert isinstance(read(CLAIM | {"command": ["x" * (padding + 1)]}), Invalid)
    nested = json.loads("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1))
    assert "command[0]" in read(CLAIM | {"command": nested}).reason


def test_brackets_in_strings_are_not_nesting():
    words = ["[" * 99, '\\"{' * 99, "\\", "[" * 99]
    assert read(CLAIM | {"command": words}).command == tuple(words)


def test_null_means_absent_at_any_depth():
    nulls = {"role": None, "id": None, "tolerations": [{"key": "k", "value": None}]}
    assert read(CLAIM | nulls) == read(CLAIM | {"tolerations": [{"key": "k"}]})
    accept = {"type": "accept", "framework": "f", "offers": ["o"], "refuse_ms": None}
    found = read(accept | {"claims": [{"claim": "a", "resources": {}, "priority": None}]})
    assert (found.refuse_ms, found.claims[0].priority) == (5000, 0)


def test_a_whole_number_may_have_a_point():
    found = read(CLAIM | {"time": 9.0, "priority": -30.0, "resources": {"cpu": 1.05}})
    assert to_json(found) == to_json(read(CLAIM | {"priority": -30, "resources": {"cpu": 1.05}}))
    assert "whole number" in read(CLAIM | {"priority": 1.01}).reason


@pytest.mark.parametrize("extra", ["", ',"tier":null'])
@pytest.mark.parametrize(
    ("written", "thousandths"),
    [
        ("1234567890123456.789", 1234567890123456789),
        ("0.10000000000000000001", 101),
        ("0.1", 100),
        ("1e-400", 1),
        ("2.50E1", 25000),
    ],
)
def test_amounts_are_exact(written, thousandths, extra):
    text = f'{{"type":"claim","claim":"a","resources":{{"memory":{written}}}{extra}}}'
    event = read_event(text.encode())
    assert event.resources.amounts == {"memory": thousandths}
    assert read_event(to_json(event)) == event


def test_a_broken_accept_declines_its_offers():
    accept = {"type": "accept", "framework": "f", "offers": ["o1", 2], "claims": 3, "refuse_ms": 0}
    assert read(accept).declines == Decline(framework="f", offers=("o1",), refuse_ms=0)
    assert read(accept | {"refuse_ms": -1}).declines.refuse_ms == 5000
    assert read(accept | {"framework": 1}).declines is None


@pytest.mark.parametrize("value", [None, b"", b"\xff\xfe", b"[]", b"7", b'{"type":', b"\0\0"])
def test_a_value_that_is_no_event(value):
    found = read_event(value)
    assert (type(found), found.pool) == (Invalid, "default")


def test_a_value_may_start_with_a_byte_order_mark():
    assert read_event(b'\xef\xbb\xbf{"type":"release","claim":"a"}\r') == Release(claim="a")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('[{"type":"tick","pool":"a","time":5},{"type":"tick","pool":"b"}]', "share one pool"),
        ('[{"type":"tick","pool":"a"},{"type":"tick"}]', "share one pool"),
        ('[{"type":"tick","pool":"a"}', "not JSON"),
        ('{"type":"tick","pool":"a"} x', "not JSON: Extra data at character 28"),
        ("{", "must stand on one line"),
        ("[", "must stand on one line"),
        ("[" * 100_000, "nested"),
        ('{"a":' * 100_000, "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unreadable_line_is_a_round_of_the_default_pool(line, reason):
    pool, time, (event,) = read_round(line)
    assert (pool, time, event.pool) == ("default", 0, "default")
    assert reason in event.reason


def test_an_item_with_no_readable_pool_stays_with_its_neighbours():
    pool, _, events = read_round('[5, {"type":"tick","pool":7}, {"type":"tick","pool":"a"}]')
    assert pool == "a"
    assert [(type(e), e.pool) for e in events] == [(Invalid, "a"), (Invalid, "a"), (Tick, "a")]


def test_python_data_is_checked_like_json():
    assert event_from(CLAIM) == read(CLAIM)
    assert isinstance(event_from(CLAIM | {"role": object()}), Invalid)
    assert "finite" in event_from({"type": "role", "role": "a", "weight": float("nan")}).reason


def test_an_event_that_the_journal_could_not_hold_is_refused():
    toleration = {"key": "k", "tolerationSeconds": 2**63}
    assert isinstance(read(CLAIM | {"tolerations": [toleration]}), Invalid)
