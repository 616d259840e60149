import json

import pytest

from tallyard.errors import TallyardError
from tallyard.history.roles import roles_view
from tallyard.ledger.restore import restore
from tests.support.journals import HOUR, rounds, rows, saved, tallyard, tallyard_json
from tests.support.needs import shared_path
from tests.support.rounds import GPU, claim, node, release


def role(name, **fields):
    return {"type": "role", "role": name, **fields}


def test_the_tree_shows_who_lends_and_who_borrows(tmp_path):
    records = rounds(
        (0, node("n1", {GPU: 8}), role("eng", weight=2, limit={GPU: 7})),
        (0, role("eng/ml", guarantee={GPU: 4}), role("eng/ops", guarantee={GPU: 2})),
        (0, claim("train", {GPU: 2}, role="eng/ml"), claim("ops", {GPU: 2}, role="eng/ops")),
        (0, claim("batch", {GPU: 3}, role="ads", tier="lent")),
        (0, claim("more", {GPU: 8}, role="ads")),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    assert rows(tallyard("role", "list", *journal))[1:] == [
        "role weight resource guarantee limit used lent borrowed waiting claims waiting",
        "ads 1 gpu - - 3 - 3 8 1",
        "eng 2 gpu 6 7 4 1 - -",
        "├─ ml 1 gpu 4 - 2 1 - -",
        "└─ ops 1 gpu 2 - 2 - - -",
    ]
    [eng] = tallyard_json("role", "list", *journal, "--at", "2")["roles"]
    assert (eng["guarantee"], eng["used"], len(eng["children"])) == ({GPU: 6}, {}, 2)


def test_quota_that_cannot_work_is_warned_of(tmp_path):
    quota = {"guarantee": {"memory": "8Gi"}, "limit": {"memory": "2Gi", "gpu": 1}}
    records = rounds((0, node("n1", {"memory": "4Gi", GPU: 1}), role("ml", **quota)))
    found = tallyard_json("role", "list", "--journal", saved(tmp_path / "j", records))
    assert found["warnings"] == [
        "guarantees add up to 8Gi memory, but the nodes that are up and not drained have 4Gi; "
        "not all of them can be met",
        "role ml is guaranteed 8Gi memory, but limited to 2Gi",
        "role ml has a limit of gpu, which no usable node has",
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        ["cpu=1.5,memory=1Gi"],
        ["cpu = 1500m", "memory=1024Mi"],
        ["cpus:1.5; mem:1024"],
        ['{"cpu": 1.5, "memory": "1Gi"}'],
    ],
)
def test_role_set_reads_quota_in_any_spelling(spelling):
    options = [word for text in spelling for word in ("--guarantee", text)]
    event = json.loads(tallyard("role", "set", "ml", *options, f"--limit={GPU}=0", "--dry-run"))
    assert (event["guarantee"], event["limit"]) == ({"cpu": 1.5, "memory": 2**30}, {GPU: 0})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ml", "--weight", "0"], "weight"),
        (["ml", "--weight", "nan"], "weight|NaN"),
        (["ml", "--limit", "8"], "write NAME=AMOUNT"),
        (["ml", "--limit", "cpu=lots"], "--limit .*lots"),
        (["ml//x"], "role"),
    ],
)
def test_role_set_refuses_what_the_engine_would(arguments, words):
    with pytest.raises(TallyardError, match=words):
        tallyard("role", "set", *arguments, "--dry-run")


def warnings_of(*events):
    return roles_view(restore((), rounds((0, *events)))["default"])


TAINT = {"key": "team", "effect": "NoSchedule"}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
A100 = {"selector": {"model": "A100"}}


@pytest.mark.parametrize(
    ("second", "roles", "unmeetable"),
    [
        ({}, {"ml": (8, {})}, []),
        ({}, {"ml": (8, A100)}, ["ml"]),
        ({}, {"ml": (3, A100), "ads": (2, A100), "web": (1, {})}, ["ads", "ml"]),
        ({}, {"ml": (3, A100), "web": (5, {})}, []),
        ({}, {"eng": (8, {}), "eng/ml": (4, A100)}, []),
        ({"taints": [CORDON]}, {"ml": (8, {})}, ["ml"]),
        ({"taints": [TAINT]}, {"ml": (8, {})}, []),
        ({"taints": [TAINT]}, {"ml": (8, {"tolerations": []})}, ["ml"]),
        ({}, {"eng": (0, {"limit": {GPU: 3}}), "eng/ml": (4, {})}, ["eng"]),
    ],
)
def test_a_guarantee_counts_only_the_nodes_that_its_role_can_use(second, roles, unmeetable):
    found = warnings_of(
        node("n1", {GPU: 4}, labels={"model": "A100"}),
        node("n2", {GPU: 4}, **second),
        *(role(name, guarantee={GPU: gpus}, **more) for name, (gpus, more) in roles.items()),
    )
    assert (found.unmeetable, len(found.warnings)) == (unmeetable, bool(unmeetable))


def test_remembered_use_decays_and_outlives_a_roles_claims(tmp_path):
    records = rounds(
        (0, {"type": "pool", "fairness_half_life_ms": HOUR}, node("n1", {GPU: 16})),
        (0, claim("a", {GPU: 8}, role="ads"), claim("b", {GPU: 8}, role="ml")),
        (HOUR, release("a")),
    )
    journal = "--journal", saved(tmp_path / "j", records)
    found = tallyard_json("role", "list", *journal, "--at", "+2h")
    assert found["remembered"]["ads"][GPU] == pytest.approx(2, rel=0.03)
    assert found["roles"][0]["remembered"][GPU] == pytest.approx(6, rel=0.03)
    printed = tallyard("role", "list", *journal)
    assert (
        "used  remembered" in printed and "Remembered of ads, which has no claims: gpu" in printed
    )


def test_role_set_takes_the_rest_of_a_role_and_warns_of_devices_alone():
    options = "--selector=model=A100", "--selector=model=H100", "--max-run=1d12h"
    options += "--tolerate=team=ml:NoSchedule", "--tolerate=spot", f"--guarantee={GPU}=8"
    warning, event = tallyard("role", "set", "ml", *options, "--dry-run").splitlines()
    assert "keeps no CPU or memory" in warning
    event = json.loads(event)
    assert (event["selector"], event["max_run_ms"]) == ({"model": ["A100", "H100"]}, 36 * HOUR)
    assert event["tolerations"] == [
        {"key": "team", "value": "ml", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Exists"},
    ]


def test_an_imported_cordon_meets_no_guarantee_and_takes_a_claim_that_tolerates_it():
    nodes = tallyard("import_", "kubernetes", shared_path("cases/files/nodes-one-cordoned.json"))
    tolerant = {"tolerations": [{"key": CORDON["key"], "operator": "Exists"}]}
    records = rounds(
        (0, *map(json.loads, nodes.splitlines()), role("ml", guarantee={GPU: 8})),
        (0, claim("other", {GPU: 8}, role="ads")),
        (0, claim("tolerant", {GPU: 8}, role="ads", **tolerant)),
        (0, claim("owner", {GPU: 8}, role="ml")),
    )
    other, tolerant, owner = (record.commands[0] for record in records[1:])
    assert (other.reason, tolerant.node, owner.node) == ("guarantee", "node-b", "node-a")
