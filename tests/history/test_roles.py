import json

import pytest

from tallyard.errors import TallyardError
from tests.support.journals import rounds, rows, saved, tallyard, tallyard_json
from tests.support.rounds import GPU, claim, node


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
        "role ml has a limit of gpu, which no usable node has",
        "role ml is guaranteed 8Gi memory, but limited to 2Gi",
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
