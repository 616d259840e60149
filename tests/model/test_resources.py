import pickle
from decimal import Decimal
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallyard.model.ports import port_mask, port_ranges
from tallyard.model.quantities import MAX_AMOUNT, as_number, parse_amount
from tallyard.model.resources import NOTHING, Measures, Resources

SUFFIXES = {"": 1, "n": Fraction(1, 10**9), "m": Fraction(1, 1000), "k": 1000, "M": 10**6}
SUFFIXES |= {"G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "e2": 100, "E-2": Fraction(1, 100)}

ranges = st.lists(st.lists(st.integers(0, 200), min_size=2, max_size=2).map(sorted), max_size=5)
resources = st.builds(
    Resources.of,
    st.dictionaries(st.sampled_from("abc"), st.integers(0, 5000)),
    ranges.map(port_mask),
)


@given(st.decimals(0, 10**6, places=7), st.sampled_from(sorted(SUFFIXES)))
def test_a_quantity_is_exact_and_rounds_up(number, suffix):
    assert parse_amount(f"{number:f}{suffix}") == ceil(Fraction(number) * SUFFIXES[suffix] * 1000)


@given(st.integers(0, MAX_AMOUNT))
def test_an_amount_survives_being_written_as_a_number(thousandths):
    assert parse_amount(as_number(thousandths)) == thousandths


@pytest.mark.parametrize(
    ("number", "thousandths"), [(0.1, 100), (1.005, 1005), (1e-9, 1), (0.0, 0)]
)
def test_a_float_counts_as_it_is_written(number, thousandths):
    assert parse_amount(number) == thousandths


@pytest.mark.parametrize(
    "value", [-1, "-1", True, None, "", ".", "Gi", "1GB", "1 Gi", "٣", float("nan"), Decimal("inf")]
)
def test_what_is_not_an_amount(value):
    with pytest.raises(ValueError, match="is not an amount"):
        parse_amount(value)


def test_an_amount_that_could_overflow_is_refused():
    assert parse_amount("4Pi") == MAX_AMOUNT
    for value in (2**52 + 1, "1e999", "1Ei"):
        with pytest.raises(ValueError, match="too large"):
            parse_amount(value)
    with pytest.raises(ValueError, match="too large"):
        Resources.parse(f"cpus:{2**52}; cpus(ml):1")


def test_a_mesos_string_equals_its_map():
    text = " cpus:4; mem : 2929;disk:1.5; gpus:2; ports:[31000-32000, 80];"
    ports = [[80, 80], [31000, 32000]]
    amounts = {"cpu": 4, "memory": "2929Mi", "disk": "1536Ki", "nvidia.com/gpu": 2}
    assert Resources.parse(text) is Resources.parse({**amounts, "ports": ports})


def test_a_mesos_role_marks_a_part_of_the_whole():
    found = Resources.parse("cpus:6; cpus(ml):2; cpus(*):1")
    assert (found.amounts, found.reserved) == ({"cpu": 9000}, (("ml", Resources.parse("cpus:2")),))


@pytest.mark.parametrize(
    "text", ["cpus", "cpus:", "cpus:-1", "mem:2Gi", "ports:80", "ports:[9-1]", "cpus(a b):1", ":1"]
)
def test_what_is_not_a_mesos_string(text):
    with pytest.raises(ValueError, match=r"is not|has a unit"):
        Resources.parse(text)


def test_a_spelling_seen_before_does_not_let_a_boolean_through():
    Resources.parse({"cpu": 1})
    with pytest.raises(ValueError, match="True is not an amount"):
        Resources.parse({"cpu": True})


def test_zero_is_absent_from_resources_but_not_from_measures():
    assert Resources.parse({"cpu": 0}) is NOTHING
    assert Measures.parse({"cpu": 0}).to_json() == {"cpu": 0}


@given(ranges)
def test_port_ranges_are_merged_and_lose_no_port(given_ranges):
    merged = port_ranges(port_mask(given_ranges))
    ports = sorted({port for low, high in given_ranges for port in range(low, high + 1)})
    assert [port for low, high in merged for port in range(low, high + 1)] == ports
    assert len(merged) == sum(port - 1 not in ports for port in ports)


@given(resources, resources)
def test_arithmetic(one, other):
    assert one + other is other + one
    assert one <= one + other
    assert (one + other - other).amounts == one.amounts
    assert (one <= other) == (one - other is NOTHING)
    assert pickle.loads(pickle.dumps(one)) is one is Resources.parse(one.to_json())


@given(st.one_of(st.floats(0, 1e12), st.integers(0, 10**12).map(lambda n: n / 1000)))
def test_a_float_reads_as_its_text_does(value):
    assert parse_amount(value) == parse_amount(repr(value))
