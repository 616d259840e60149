"""`tallyard import` for the CSV traces. The rows here are made up."""

import json
import subprocess
from collections import Counter

import pytest

from rigs.checkout import TALLYARD
from tallyard.errors import TallyardError
from tallyard.formats import traces
from tallyard.formats.traces import GPU, MODEL_LABEL
from tests.support.needs import shared_path

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,32000,1024,0,\nn2,96500,2048,8,T4\n"
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time
late,1000,1,2,1000,,20,20
share,12500,0,1,460,V100|T4|T4,10.5,20
"""
DLRM = """\
instance_sn,app_name,cpu_request,gpu_request,memory_request,disk_request,creation_time,deletion_time
i0,web,8,1,1.5,10,,5.0
i1,web,4,1,2,10,5.0,
i2,web,4,1,2,10,7.0000000002,9
i3,feed,48,0,2,10,1,
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def run_import(*arguments):
    done = subprocess.run([*TALLYARD, "import", *arguments], capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_openb(saved):
    gpu_node = {"cpu": 96.5, "memory": 2**31, GPU: 8}
    late = {"cpu": 1, "memory": 2**20, GPU: 2}
    assert run_import("openb", saved(NODES, "nodes.csv"), saved(PODS)) == [
        {"type": "node_up", "node": "n1", "resources": {"cpu": 32, "memory": 2**30}},
        {"type": "node_up", "node": "n2", "resources": gpu_node, "labels": {MODEL_LABEL: "T4"}},
        {
            "type": "claim",
            "time": 10500,
            "claim": "share",
            "resources": {"cpu": 12.5, GPU: 0.46},
            "selector": {MODEL_LABEL: ["T4", "V100"]},
        },
        {"type": "release", "time": 20000, "claim": "share"},
        {"type": "claim", "time": 20000, "claim": "late", "resources": late},
        {"type": "release", "time": 20000, "claim": "late"},
    ]


def test_fill_and_run_times_leave_out_the_releases(saved):
    jobs = traces.openb_jobs(saved(PODS), "p")
    filled = traces.arrivals(jobs, fill=True, run_times=False)
    timed = traces.arrivals(jobs, fill=False, run_times=True)
    assert [(event.claim, event.run_ms) for event in filled] == [("share", None), ("late", None)]
    assert [(event.claim, event.run_ms) for event in timed] == [("share", 9500), ("late", 0)]


def test_dlrm(saved):
    role, gpu_node, cpu_node, *rest = run_import("dlrm", saved(DLRM), "--guarantees", "--pool", "p")
    assert role == {"type": "role", "pool": "p", "role": "web", "guarantee": {GPU: 2}}
    assert gpu_node["resources"] == {"cpu": 64, "memory": 16 << 30, "disk": 80 << 30, GPU: 8}
    assert cpu_node["resources"]["cpu"] == 192
    assert rest[0]["resources"] == {"cpu": 8, "memory": 3 << 29, "disk": 10 << 30, GPU: 1}
    assert [(event["type"], event["claim"], event["time"]) for event in rest] == [
        ("claim", "i0", 0),
        ("claim", "i3", 1000),
        ("release", "i0", 5000),
        ("claim", "i1", 5000),
        ("claim", "i2", 7000),
        ("release", "i2", 9000),
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PODS.replace("\n", "\r\n"), "utf-8-sig"),
        (PODS.replace(",", "\t"), "utf-16"),
        ("sep=;\nPods of May\n\n" + PODS.replace(",", ";").replace("10.5", "10,5"), "cp1252"),
        (PODS.replace("12500", '"12,500"').replace(",1000,", ",1000.0,"), "utf-8"),
        (PODS.replace("cpu_milli", " CPU milli").replace("\n", ",,\n") + ",,,\n", "utf-8"),
        (PODS + "Total,13500,1,3,1460\n", "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text, encoding):
    expected = traces.openb_jobs(saved(PODS), "p")
    assert traces.openb_jobs(saved(text, encoding=encoding), "p") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NODES, "file.csv: found no header with the columns name, num_gpu, gpu_milli"),
        (PODS.replace("12500", "lots"), "file.csv:3: `cpu_milli`: 'lots' is not a number"),
        (PODS.replace("12500", "12,500"), "file.csv:3: 9 cells under a header of 8"),
        (PODS.replace(",", ";").replace("12500", "12.500"), "could be a fraction or thousands"),
        (PODS.replace("12500", "9" * 25), "file.csv:3: resources: 'cpu'"),
        (PODS.replace("late", "share"), "'share' is already at"),
        (PODS.replace("20,20", "20,19"), "file.csv:2: `deletion_time` is before"),
        (PODS.replace(",1,460", ",2,460"), "`gpu_milli` must be 1000"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(saved, text, cause):
    with pytest.raises(TallyardError, match=cause):
        traces.openb_jobs(saved(text), "p")


def test_the_real_traces_give_their_published_totals():
    folder = shared_path("data/openb")
    nodes = traces.openb_nodes(folder / "openb_node_list_all_node.csv", "p")
    pods = traces.openb_jobs(folder / "openb_pod_list_gpuspec33.csv", "p")
    assert (len(nodes), sum(node.resources.amounts.get(GPU, 0) for node in nodes)) == (1523, 6212e3)
    assert (len(pods), sum(job.claim.selector is not None for job in pods)) == (8152, 2388)

    services = traces.dlrm_jobs(
        shared_path("data/alibaba-dlrm/disaggregated_DLRM_trace.csv.gz"), "p"
    )
    peaks = traces.peaks(services)
    assert (len(services), len(peaks), sum(peaks.values(), Counter())[GPU]) == (23871, 156, 4298e3)
