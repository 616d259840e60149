"""The rules that events enforce on themselves, and the hash of a record."""

import pytest
from msgspec.structs import replace

from tallyard.formats.events import event_from
from tallyard.model.constraints import Constraints, Requirement, Taint, Toleration
from tallyard.model.events import Invalid, SetRole, Tick
from tallyard.model.record import Record, chain_hash
from tallyard.model.resources import Resources

GPU = "nvidia.com/gpu"
NODE = {"type": "node_up", "node": "n", "resources": {"cpu": 4, GPU: 2}}
CLAIM = {"type": "claim", "claim": "a", "resources": {GPU: 2}}
ROLE = {"type": "role", "role": "a"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (NODE | {"resources": {GPU: 257}}, "at most 256 devices"),
        (NODE | {"resources": {GPU: 200, "x/ppu": 57}}, "at most 256 devices"),
        (NODE | {"resources": {GPU: 1.5}}, "whole numbers"),
        (NODE | {"resources": {f"r{n}": 1 for n in range(129)}}, "at most 128 resources"),
        (NODE | {"reservations": {"ml": {"cpu": 3}, "web": {"cpu": 2}}}, "part of `resources`"),
        (NODE | {"reservations": {"*": {"cpu": 1}}}, "name a role"),
        (NODE | {"resources": "ports(a):[1-5]; ports(b):[5-9]"}, "one role only"),
        (CLAIM | {"resources": "cpus(ml):1"}, "only a node's resources"),
        (CLAIM | {"adopt": {"node": "n", "devices": {GPU: [1, 1]}}}, "2 different devices"),
        (CLAIM | {"tolerations": [{"value": "x"}]}, "must be Exists"),
        *((CLAIM | {"role": role}, "is not a role") for role in ("a/", "a/../b", "-a", "a b")),
        (CLAIM | {"role": "/".join("a" * 17)}, "16 deep"),
        *((ROLE | {"weight": weight}, "weight") for weight in (0, -1, 1e7, 10**30)),
        (ROLE | {"limit": {"ports": [[1, 2]]}}, "ports do not count"),
        ({"type": "pool", "weights": {"cpu": -1}}, "weights"),
        ({"type": "pool", "device_counts": {GPU: [1.5]}}, "device_counts"),
    ],
)
def test_an_event_that_breaks_a_rule(fields, reason):
    assert reason in event_from(fields).reason


def test_the_largest_node_and_the_longest_name_are_taken():
    assert not isinstance(event_from(NODE | {"node": "n" * 512, "resources": {GPU: 256}}), Invalid)


def test_both_spellings_of_a_reservation_give_one_event():
    in_string = event_from(NODE | {"resources": "cpus:2; cpus(ml):2; gpus:2"})
    assert in_string == event_from(NODE | {"reservations": {"ml": {"cpu": 2}}})
    assert in_string.reservations == {"ml": Resources.parse("cpus:2")}


@pytest.mark.parametrize(
    ("toleration", "covers"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration(key="k", operator="Exists"), True),
        (Toleration(key="k", value="v", effect="NoSchedule"), True),
        (Toleration(key="k"), False),
        (Toleration(key="k", value="v", effect="NoExecute"), False),
        (Toleration(key="other", operator="Exists"), False),
    ],
)
def test_tolerations_match_as_in_kubernetes(toleration, covers):
    taints = (Taint(key="k", value="v", effect="NoSchedule"),)
    assert Constraints(tolerations=(toleration,)).tolerates(taints) is covers


@pytest.mark.parametrize(
    ("operator", "values", "matching"),
    [
        ("In", ("5", "x"), ["5", "x"]),
        ("NotIn", ("5",), ["x", None]),
        ("Exists", (), ["5", "x"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("4",), ["5"]),
        ("Lt", ("5",), []),
    ],
)
def test_requirements_match_as_in_kubernetes(operator, values, matching):
    matches = Requirement(key="k", operator=operator, values=values).matches
    assert [v for v in ("5", "x", None) if matches("n", {"k": v} if v else {})] == matching


def record_of(*events):
    return Record(format=1, engine=1, pool="p", seq=1, time=0, events=events, commands=(), hash="")


def test_the_hash_ignores_spelt_out_defaults_and_the_order_of_keys():
    accept = {"type": "accept", "framework": "f", "offers": []}
    short = accept | {"claims": [CLAIM | {"selector": {"a": "1", "b": "2"}}]}
    spelt = CLAIM | {"role": "*", "pool": "default", "selector": {"b": "2", "a": "1"}}
    long = accept | {"refuse_ms": 5000, "claims": [spelt]}
    assert len({chain_hash("", record_of(event_from(fields))) for fields in (short, long)}) == 1


def test_the_hash_covers_the_record_and_the_one_before():
    record = record_of(Tick())
    others = [replace(record, time=1), record_of(Tick(id="a")), record_of(SetRole(role="a"))]
    hashes = {chain_hash("", one) for one in (record, *others)} | {chain_hash("0", record)}
    assert len(hashes) == 5
