import subprocess
import sys
from itertools import pairwise

import pytest

from tallyard.model import cel
from tallyard.model.device_values import normalize_version, parse_version
from tallyard.model.structured import Attribute, Device

DEVICE = Device(
    name="d0",
    attributes={
        "model": Attribute(string="ppu-810e"),
        "rank": Attribute(integer=0),
        "firmware": Attribute(version="1.10.0-rc.2+b7"),
        "other.example.com/fast": Attribute(boolean=False),
    },
    capacity={"memory": "80Gi"},
)


def verdict(expression):
    text = expression.replace("A.", 'device.attributes["x"].').replace(
        "C.", 'device.capacity["x"].'
    )
    return cel.verdict(text, cel.facts("x", DEVICE))


@pytest.mark.parametrize(
    "expression",
    [
        'device.driver == "x" && A.rank == 0',
        '!device.attributes["other.example.com"].fast',
        '!has(device.attributes["unknown"].a) && device.capacity["nor-this"].size() == 0',
        "A.?missing.orValue(7) == 7",
        "A.missing || true",
        'device.attributes["x"].map(k, k).sort()[0] == "firmware" && [2, 1].map(n, n)[0] == 2',
        'device.attributes["x"].filter(k, k != "rank").map(k, k.size()).max() == 8',
        'cel.bind(m, A.model, m.upperAscii().split("-")[1] == "810E")',
        'A.model.find("(8)[0-9]+") == "810" && A.model.findAll("[(p]", 1) == ["p"]',
        'C.memory == quantity("81920Mi") && C.memory.isGreaterThan(quantity("85G"))',
        'C.memory.sub(quantity("81Gi")).asInteger() == -1073741824',
        'sign(quantity("-1n")) == -1 && !quantity("1500m").isInteger() && !isQuantity("1GB")',
        'A.firmware == semver("1.10.0-rc.2") && A.firmware.isLessThan(semver("1.10.0-rc.10"))',
        'A.firmware.minor() == 10 && !isSemver("v1.2") && isSemver("v1.2", true)',
        "[3, 1].min() == 1 && [1, 2].isSorted() && sets.intersects([1], [1, 2])",
        'device.attributes.exists(d, device.attributes[d].exists(k, v, k == "rank" && v == 0))',
    ],
)
def test_true_as_in_kubernetes(expression):
    assert verdict(expression) is True
    assert verdict(f"!({expression})") is False


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("A.missing", "no such key: 'missing'"),
        ('device.attributes["unknown"].a == 1', "no such key: 'a'"),
        ("A.model > 1", "overload"),
        ("A.rank", "not a BOOL"),
        ("1 / A.rank == 1", "zero"),
        ('C.memory > quantity("1")', "does not compile"),
        ('C.memory.isLessThan(quantity("lots"))', "not a quantity"),
        ("A.firmware.isLessThan(C.memory)", "expected a semver"),
        ("lists.range(200).all(a, lists.range(200).all(b, true))", "too many steps"),
        ('device.attributes["x"].map(k, k)[0] == "rank"', "no fixed order"),
        ('cel.bind(keys, {"a": 1, "b": 2}.filter(k, true), keys.join() == "ab")', "no fixed order"),
        ("(" * 500 + "true" + ")" * 500, "does not compile"),
    ],
)
def test_an_error_is_one_line_with_its_cause(expression, cause):
    assert cause in verdict(expression)
    assert "\n" not in verdict(expression)


def nested(step, times):
    body = f"v{times}.size() > 0"
    for n in range(times, 0, -1):
        body = f"cel.bind(v{n}, {step.replace('V', f'v{n - 1}')}, {body})"
    return f'cel.bind(v0, "aaaaaaaaaa", {body})'


@pytest.mark.parametrize(
    "expression",
    [
        nested("V + V + V + V + V + V + V + V", 9),
        nested('V.replace("a", V)', 4),
        nested("[V, V, V, V, V, V, V, V].join(V)", 8),
        nested('"%s%s%s%s%s%s%s%s".format([V, V, V, V, V, V, V, V])', 9),
        "lists.range(9000).all(n, lists.range(1000000).size() > 0)",
        "lists.range(900000).distinct().size() > 0",
    ],
)
def test_a_selector_that_could_fill_memory_or_time_never_runs(expression):
    assert "could cost more" in cel.problem(expression)


def test_equal_devices_are_evaluated_once():
    twin = Device(
        name="d1",
        attributes=dict(reversed(DEVICE.attributes.items())),
        capacity={"memory": "81920Mi"},
    )
    before = cel.verdict.cache_info().misses
    for device in (DEVICE, twin):
        assert cel.verdict('device.driver != "evaluated once"', cel.facts("x", device))
    assert cel.verdict.cache_info().misses == before + 1


def test_versions_sort_by_precedence():
    labels = ["alpha", "alpha.1", "alpha.beta", "beta", "beta.2", "beta.11", "rc.1"]
    ordered = ["0.9.9", *(f"1.0.0-{label}" for label in labels), "1.0.0", "1.2.0", "1.10.0"]
    assert all(a < b for a, b in pairwise(map(parse_version, ordered)))
    assert [normalize_version(v) for v in ("v1", "01.00", "1.2.03-x")] == [
        "1.0.0",
        "1.0.0",
        "1.2.3-x",
    ]


def test_the_library_is_not_loaded_until_a_selector_is():
    code = "import sys, tallyard.kubernetes.importing; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
