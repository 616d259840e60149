import json
import random
from pathlib import Path

import pytest

from rigs.checkout import ROOT
from rigs.kafka import flags
from tallyard.errors import TallyardError
from tallyard.formats.json_form import to_json
from tallyard.ledger.snapshot import dump, load
from tallyard.operations.policy_file import read_policies
from tallyard.operations.policy_plan import plan
from tests.support.rounds import Pool

EXAMPLE = ROOT / "examples/policy.yaml"


@pytest.fixture
def read(tmp_path, monkeypatch):
    def policies(text):
        Path("p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_policies("p.yaml")

    monkeypatch.chdir(tmp_path)
    return policies


def test_names_stay_text_and_numbers_are_decimal(read):
    (policy,) = read(
        "pool: 007\nsettings: {retry_ms: 0100, grace_ms: 60_000, revocable_by_default: yes}\n"
        "roles:\n  no: &base {weight: 1.5, limit: {cpu: 1e3, memory: 1Ki}}\n"
        "  1.10: {<<: *base, weight: 3}\n  bare:\n"
    )
    settings = {"retry_ms": 100, "grace_ms": 60000, "revocable_by_default": True}
    assert json.loads(to_json(policy.settings)) == {"type": "pool", "pool": "007", **settings}
    limit = {"cpu": 1000, "memory": 1024}
    assert [(one.role, one.weight, one.limit.to_json()) for one in policy.roles] == [
        ("no", 1.5, limit),
        ("1.10", 3, limit),
        ("bare", 1, {}),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(read, encoding):
    assert read(EXAMPLE.read_text().replace("\n", "\r\n").encode(encoding)) == read_policies(
        EXAMPLE
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nothing", " is empty"),
        ("role:\n  a: {}", ":1: unknown key 'role'; did you mean `roles`?"),
        (
            "roles:\n  a:\n    wieght: 2",
            ":3: role 'a': unknown key 'wieght'; did you mean `weight`",
        ),
        ("roles:\n  a:\n    pool: b", ":3: role 'a': unknown key 'pool'"),
        ("roles:\n  a:\n    limit: {}\n    weight: 0", ":4: role 'a': weight: give a number above"),
        ("roles:\n  a: {weight: .nan}", ":2: role 'a': weight: "),
        ("roles:\n  a b: {}", ":2: role 'a b': role: 'a b' is not a role"),
        ("roles:\n  a: {}\n  a: {}", ":3: 'a' is given twice"),
        ("roles: [a]", ":1: roles must be a map"),
        ("settings:\n  grace_ms: 1:30", ":2: settings: grace_ms: give a whole number"),
        ("settings:\n  placement: pack", ":2: settings: placement: 'pack' is not valid"),
        ("roles: {}\n---\npool: default", ":3: pool 'default' has a document already"),
        ("roles:\n\ta: {}", ":2: not YAML: found character '\\t' that cannot start any token; ind"),
        ("roles:\n\xa0\xa0a: {}", ":2: a no-break space"),
        ("settings: &a {weights: *a}", ": nested too deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_names_its_line(read, text, said):
    with pytest.raises(TallyardError) as raised:
        read(text)
    assert str(raised.value).startswith(f"p.yaml{said}")


def test_aliases_cannot_multiply_without_end(read, monkeypatch):
    monkeypatch.setattr("tallyard.operations.policy_file.MOST_VALUES", 10_000)
    levels = ", ".join(f"&v{n + 1} [*v{n}, *v{n}]" for n in range(40))
    with pytest.raises(TallyardError, match="more than 10,000 values"):
        read(f"settings: {{plugins: [&v0 x, {levels}]}}")


def test_damaged_files_are_read_or_refused(read):
    chance, refused = random.Random(1), 0
    pieces = [*":-&*!{}[]#'\"\t\n\x00?|%", "<<: ", "---\n", "!!int ", "!!bool ", "9" * 50, "1e999"]
    for _ in range(400):
        text = EXAMPLE.read_text()
        for at in chance.sample(range(len(text)), 2):
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :]
        try:
            read(text)
        except TallyardError as error:
            assert str(error).startswith("p.yaml") and "\n" not in str(error)
            refused += 1
    assert 0 < refused < 400


def test_only_the_difference_is_sent_and_prune_resets_the_rest(read):
    def changes(prune):
        pool = Pool(placement="spread", grace_ms=5)
        pool.send({"type": "role", "role": "same", "limit": {"memory": 1024}})
        pool.send({"type": "role", "role": "other", "weight": 3})
        pool.send({"type": "role", "role": "less", "weight": 2, "limit": {"cpu": 0}})
        made = plan(policy, pool.ledger, prune)
        assert not pool.round(made.events).of("reject")
        assert not plan(policy, pool.ledger, prune).events
        return [tuple(change.values()) for change in json.loads(to_json(made.changes))]

    (policy,) = read(
        "settings: {grace_ms: 5, retry_ms: 7}\n"
        "roles: {same: {limit: {memory: 1Ki}}, less: {weight: 2.0}, nothing: {}}"
    )
    asked = [(None, "retry_ms", 1000, 7), ("less", "limit", {"cpu": 0}, {})]
    assert changes(prune=False) == asked
    reset = (None, "placement", "spread", "fragmentation"), ("other", "weight", 3, 1)
    assert changes(prune=True) == [reset[0], *asked, reset[1]]


def applied(pool, policy, prune=False):
    made = plan(policy, load(dump(pool.ledger)), prune)
    assert not pool.round(made.events).of("reject")
    assert not plan(policy, load(dump(pool.ledger)), prune).events
    return made


def test_windows_are_set_and_pruned_only_by_a_document_that_has_some(read):
    pool = Pool()
    pool.send({"type": "window", "window": "by-hand", "nodes": ["n"], "from": 5})
    (policy,) = read(
        "windows:\n"
        "  fans: {nodes: [007, n2], from: 2100-01-01 02:00+01:00, until: 2100-01-02, reason: 42}\n"
        "  old: {nodes: [n], from: 2020-01-01, until: 2020-01-02}"
    )
    applied(pool, read("roles: {}")[0], prune=True)
    assert applied(pool, policy).warnings == ["window old is over, and is left out"]
    fans = pool.ledger.windows["fans"]
    assert (fans.nodes, fans.until - fans.start, fans.reason) == (("007", "n2"), 82_800_000, "42")
    assert list(pool.ledger.windows) == ["by-hand", "fans"]
    applied(pool, policy, prune=True)
    assert list(pool.ledger.windows) == ["fans"]
    with pytest.raises(TallyardError, match="2: from: write a date and time"):
        read("windows:\n  w: {nodes: [n], from: 02:00}")


def test_roles_are_declared_and_confined_and_devices_alone_are_warned_of(read):
    pool = Pool()
    pool.node("n", {"a/gpu": 8}, labels={"memory": "80"})
    pool.send({"type": "role", "role": "stale"})
    (policy,) = read(
        "settings: {declared_roles_only: true}\n"
        "roles: {bare: , ml: {guarantee: {a/gpu: 8}, selector: {memory: 80}, max_run_ms: 5}}"
    )
    [warning] = applied(pool, policy, prune=True).warnings
    assert warning.startswith("role ml is guaranteed devices alone")
    assert pool.ledger.tree.declared == {"bare", "ml"}
    assert pool.ledger.tree.time_limit("ml") == 5


def test_apply_from_before_the_first_worker_to_a_rejection(tallyard, kafka, start_worker):
    def apply(file, *more):
        return tallyard("apply", file, *flags(kafka), "--wait=100", *more)

    shown = apply(EXAMPLE, "--dry-run").out
    assert "  role research: guarantee: none -> alibabacloud.com/ppu 32\n" in shown
    assert "pool default (new)" in shown and "warning: guarantees" in shown
    assert shown.endswith("Nothing was sent.\n")
    worker = start_worker()
    assert apply(EXAMPLE).out == shown.replace("Nothing was sent.", "Applied.")
    assert json.loads(apply(EXAMPLE, "--json").out)["result"] == "unchanged"

    Path("two.yaml").write_text(
        "settings: {plugins: [nope]}\n---\npool: b\nroles: {x: {weight: 2}}"
    )
    said = apply("two.yaml").mistake
    assert said.startswith("the worker rejected settings of pool default: plugins")
    assert said.endswith("the other changes stand")
    assert "weight" not in apply("two.yaml", "--dry-run").out

    worker.stop()
    Path("late.yaml").write_text("settings: {retry_ms: 1}")
    assert "No worker has taken the changes yet" in apply("late.yaml", "--wait=0").out
