"""The example package, found as an installed one is: through its entry points."""

import subprocess

import pytest

from rigs.checkout import ROOT, TALLYARD
from tallyard.formats.json_form import to_json
from tallyard.oversubscription import Cap, Evict
from tests.support.packages import as_installed
from tests.usage.helpers import MINUTE, owned, report, supply

EXAMPLE = ROOT / "examples/estimator_plugin"
SETTING = {"estimator": "high-water", "horizon_ms": MINUTE, "options": {"margin_percent": "50"}}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    further = {"reckless": f"{__name__}:Reckless"}
    with as_installed(EXAMPLE, tmp_path, monkeypatch, further) as python_path:
        yield python_path


class Reckless:
    def __init__(self, setting):
        pass

    def predict(self, sample):
        return -(10**30)

    def save(self):
        return b""

    def load(self, saved):
        pass

    def correct(self, load):
        return [Evict("owner"), Evict("nobody"), Cap("strict", 5), Cap("owner", -5)]


def after_a_peak(setting):
    pool = owned(setting)
    for minute, used in enumerate([2, 6, 2]):
        report(pool, minute * MINUTE, owner=used)
    return pool


def test_the_examples_estimator_sets_the_supply(installed):
    assert supply(after_a_peak(SETTING)) == 16 - 6 * 1.5


def test_the_examples_controller_replaces_the_built_in_one(installed):
    pool = after_a_peak(SETTING | {"controller": "evict-newest"})
    for name in "xy":
        pool.claim(name, {"cpu": 2}, tier="scavenged").one("bind")
    commands = report(pool, 3 * MINUTE, owner=12, x=2, y=2)
    assert commands.kinds == ["revoke"] and commands.claims("revoke") == ["y"]


def test_an_extension_can_reject_its_options(installed):
    setting = SETTING | {"options": {"margin_percent": "much"}}
    rejection = owned().send({"type": "pool", "oversubscription": setting}).one("reject")
    assert "margin_percent must be a whole number" in rejection["reason"]


def test_no_extension_can_break_the_tiers_or_oversell(installed):
    pool = owned({"estimator": "reckless", "controller": "reckless", "horizon_ms": MINUTE})
    pool.claim("strict", {"cpu": 1}, adopt={"node": "n1"})
    (command,) = report(pool, 0, owner=10, strict=1)
    assert (command["claim"], command["resources"]) == ("owner", {"cpu": 0.001})
    report(pool, MINUTE, owner=10, strict=1)
    assert 0 < supply(pool) <= 6


def test_audit_needs_the_package_and_says_so(installed, tmp_path, monkeypatch):
    journal = tmp_path / "journal.jsonl"
    journal.write_bytes(b"".join(to_json(each) + b"\n" for each in after_a_peak(SETTING).records))
    audit = [*TALLYARD, "audit", journal]
    without = subprocess.run(audit, capture_output=True, text=True)
    assert "the estimator 'high-water' is not installed" in without.stdout + without.stderr
    monkeypatch.setenv("PYTHONPATH", installed)
    having = subprocess.run(audit, capture_output=True, text=True)
    assert having.returncode == 0 and "not installed" not in having.stdout + having.stderr
