"""The real kube-scheduler, recorded and live, against `import kubernetes` and `simulate`."""

import json

import pytest

from rigs.kubernetes.control_plane import PROGRAMS, minor_version
from rigs.kubernetes.differential import answers as kube_answers
from rigs.kubernetes.differential import cases as kube_cases
from rigs.kubernetes.differential.allocations import allocation_faults
from rigs.kubernetes.differential.comparison import compare
from tallyard.kubernetes.cluster import Cluster
from tallyard.kubernetes.devices.claims import allocation_event, allocation_status
from tests.support.needs import program, shared_path


@pytest.fixture(scope="module")
def corpus():
    lines = shared_path("data/kube-oracle.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def answers(corpus):
    return kube_answers.answers(corpus)


def test_the_same_nodes_are_feasible(corpus, answers):
    assert len(corpus) >= 48
    ours = {name: (answer.feasible, answer.rejects) for name, answer in answers.items()}
    assert ours == {case["name"]: (case["feasible_nodes"], []) for case in corpus}


def test_the_same_nodes_are_feasible_when_tried_alone(corpus, answers):
    ours = {name: sorted(answer.binds) for name, answer in answers.items()}
    assert ours == {c["name"]: c.get("feasible_alone", c["feasible_nodes"]) for c in corpus}


def test_allocations_are_valid(corpus, answers):
    binds = [(case, bind) for case in corpus for bind in answers[case["name"]].binds.values()]
    assert sum("allocations" in bind for _, bind in binds) >= 20
    assert [(c["name"], f) for c, bind in binds for f in allocation_faults(c, bind)] == []


def test_the_judge_of_allocations_notices_a_device_given_twice(corpus, answers):
    [case] = [case for case in corpus if case["name"] == "dra-two-claims-compete"]
    bind = answers[case["name"]].binds["n2"]
    first, second = bind["allocations"]
    doubled = bind | {"allocations": [first, second | {"devices": first["devices"]}]}
    assert any("twice" in fault for fault in allocation_faults(case, doubled))


def test_allocations_are_written_as_kube_scheduler_writes_them(corpus):
    compared = 0
    for case in corpus:
        cluster = Cluster(case["objects"])
        for of_node in case.get("allocations", {}).values():
            for name, theirs in of_node.items():
                claim = cluster.get("ResourceClaim", name, "default")
                read = allocation_event(claim | {"status": {"allocation": theirs}}).allocation
                assert allocation_status(read, claim, cluster) == theirs
                compared += 1
    assert compared >= 20


def test_generated_cases_agree_with_a_live_kube_scheduler():
    for name in PROGRAMS:
        program(name)
    counts, differences = compare([kube_cases.generate(0, n, minor_version()) for n in range(100)])
    assert differences == []
    assert counts["feasible nodes"] > 20
    assert counts["allocations checked"] > 5
