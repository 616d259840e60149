"""Detection. No accelerator is at hand, so scripts answer as the vendors' manuals show."""

import json
import os
import subprocess

import psutil
import pytest

from rigs.checkout import ROOT, TALLYARD
from tallyard.errors import TallyardError
from tallyard.reporter import meter
from tallyard.reporter.cgroups import Cgroup, own_cgroup
from tallyard.reporter.devices import Detector
from tallyard.reporter.environment import environment
from tallyard.reporter.machine import Machine, parse_label, parse_resources, parse_taint
from tallyard.reporter.pacer import Pacer
from tests.reporter.helpers import Tool, bind
from tests.support.rounds import GPU, PPU

PAIR = "\tGPU0\tGPU1\nGPU0\t X \tNV4\nGPU1\tNV4\t X \n"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    return Tool(tmp_path, monkeypatch, "nvidia-smi", 2, PAIR)


def health(detector):
    return [card.healthy for card in detector.look().cards]


def describe(tmp_path, resources=""):
    return Machine("n1", "default", tmp_path, parse_resources(resources)).describe(
        Detector().look()
    )


def test_print_shows_the_machine_and_its_ppus_once(tmp_path, monkeypatch, tool):
    topology = (ROOT / "examples/ppu-16-topology.txt").read_text()
    Tool(tmp_path, monkeypatch, "ppu-smi", 16, topology)
    options = ["--print", "--name=n1", "--label=rack=a=b", "--taint=spot:NoSchedule"]
    event = json.loads(subprocess.check_output([*TALLYARD, "node", *options]))
    assert event["resources"].pop("disk") > 0
    assert event["resources"] == {
        "cpu": len(os.sched_getaffinity(0)),
        "memory": psutil.virtual_memory().total,
        "ports": [[31000, 32000]],
        PPU: 16,
    }
    assert event["topology"] == {PPU: {"text": topology, "names": [f"GPU-p{n}" for n in range(16)]}}
    assert event["labels"] == {"rack": "a=b"}
    assert event["taints"] == [{"key": "spot", "effect": "NoSchedule"}]


@pytest.mark.parametrize(
    "text",
    [
        "cpus:1.5; mem:2048; disk:0; gpus:0; ports:[80-81]",
        '{"cpu": "1500m", "memory": "2Gi", "disk": 0, "nvidia.com/gpu": 0, "ports": [[80, 81]]}',
    ],
)
def test_resources_override_in_either_notation(tmp_path, tool, text):
    event = describe(tmp_path, text)
    assert event.resources.to_json() == {"cpu": 1.5, "memory": 2**31, "ports": [[80, 81]]}
    assert event.topology == {}


@pytest.mark.parametrize("text", ["cpus:1; ports:[]", '{"ports": []}'])
def test_an_empty_list_withholds_the_ports(tmp_path, text):
    assert not describe(tmp_path, text).resources.ports


def test_fewer_devices_are_the_first_ones_by_name(tmp_path, tool):
    assert describe(tmp_path, "gpus:1").topology[GPU].names == ("GPU-n0",)


def test_several_labels_in_one_option_are_refused():
    assert parse_label("zones=a,b") == ("zones", "a,b")
    with pytest.raises(TallyardError, match="repeat --label"):
        parse_label("rack=r1,zone=a")


def test_an_override_leaves_the_rest_and_may_reserve(tmp_path, tool):
    event = describe(tmp_path, "cpus:3; cpus(ml):2")
    assert event.resources.to_json().items() >= {"cpu": 5, GPU: 2}.items()
    assert event.reservations["ml"].to_json() == {"cpu": 2}
    assert event.topology[GPU].layout.cells[0][1] == "NV4"


@pytest.mark.parametrize(
    ("resources", "taint", "named"),
    [
        ("{cpu: 1}", "a:NoSchedule", "--resources"),
        ("cpus:-1", "a:NoSchedule", "--resources"),
        ("gpus:1.5", "a:NoSchedule", "whole numbers"),
        ('{"cpus": 8}', "a:NoSchedule", "write `cpu`"),
        ("", "a", "--taint"),
        ("", "a:NoSchedule,b:NoExecute", "repeat --taint"),
        ("", "a:Never", "effect"),
    ],
)
def test_a_bad_option_is_named(tmp_path, resources, taint, named):
    with pytest.raises(TallyardError, match=named):
        taints = (parse_taint(taint),)
        Machine("n1", "default", tmp_path, parse_resources(resources), {}, taints).describe(None)


def test_a_matrix_that_cannot_be_read_is_left_out(tmp_path, monkeypatch, caplog):
    Tool(tmp_path, monkeypatch, "nvidia-smi", 3, PAIR)
    wiring = describe(tmp_path).topology[GPU]
    assert wiring.text is None and len(wiring.names) == 3
    assert "shows 2 devices" in caplog.text


NO_DRIVER = "echo 'NVIDIA-SMI has failed, sorry'; exit 9"


@pytest.mark.parametrize(
    ("fault", "options", "refused"),
    [
        (NO_DRIVER, [], True),
        (NO_DRIVER, ["--resources=gpus:0"], False),
        ("echo 'No devices were found'; exit 6", [], False),
    ],
)
def test_a_broken_tool_is_not_taken_for_a_machine_without_cards(tool, fault, options, refused):
    tool.fault.write_text(fault)
    done = subprocess.run([*TALLYARD, "node", "--print", *options], capture_output=True, text=True)
    assert ("nvidia-smi ended with 9: NVIDIA-SMI has failed" in done.stderr) == refused
    assert (done.returncode, bool(done.stdout)) == (refused, not refused)


def test_a_card_in_mig_mode_is_left_out_and_the_others_keep_their_links(tmp_path, monkeypatch):
    rows = ["\tGPU0\tGPU1\tGPU2", "GPU0\tX\tSYS\tNV4", "GPU1\tSYS\tX\tSYS", "GPU2\tNV4\tSYS\tX"]
    tool = Tool(tmp_path, monkeypatch, "nvidia-smi", 3, "\n".join(rows))
    machine, detector = Machine("n1", "default", tmp_path), Detector()
    assert machine.describe(detector.look()).resources.to_json()[GPU] == 3
    tool.show("0, GPU-n0, 0, Disabled", "1, GPU-n1, 0, Enabled", "2, GPU-n2, 0")
    for event in (machine.describe(detector.look()), describe(tmp_path)):
        assert event.resources.to_json()[GPU] == 2
        assert event.topology[GPU].names == ("GPU-n0", "GPU-n2")
        assert event.topology[GPU].links == ((0, 410), (410, 0))
    tool.show(*(f"{n}, GPU-n{n}, 0, Enabled" for n in range(3)))
    assert GPU not in machine.describe(detector.look()).resources.amounts
    tool.show(*(f"{n}, GPU-n{n}, 0, Disabled" for n in range(3)))
    assert health(detector) == [True] * 3


def test_health_follows_errors_and_cards_that_vanish(tool):
    detector = Detector()
    assert health(detector) == [True, True]
    tool.show("0, GPU-n0, [N/A]", "1, GPU-n1, 2")
    assert health(detector) == [True, False]
    tool.show("0, GPU-n1, 0")
    assert health(detector) == [False, True]
    tool.show("0, GPU-n0, 0", "1, GPU-n1, [GPU requires reset]")
    assert health(detector) == [True, False]


def test_a_failing_tool_condemns_only_a_card_that_it_calls_lost(tool):
    detector = Detector()
    detector.look()
    tool.fault.write_text("exit 18")
    assert health(detector) == [True, True]
    tool.fault.write_text('case "$*" in *--id=GPU-n0) ;; *) exit 15;; esac')
    assert health(detector) == [True, False]


def test_cards_are_remembered(tool, store):
    tool.show("0, GPU-n0, 3", "1, GPU-n1, 0")
    store.save_cards(found := Detector().look())
    tool.fault.write_text("exit 18")
    assert Detector(*store.cards()).look() == found
    tool.fault.write_text('case "$*" in *--id=GPU-n0) echo 0, GPU-n0; exit;; *) exit 15;; esac')
    assert health(Detector(*store.cards())) == [False, False]


def test_after_a_reboot_the_old_cards_count_only_while_the_tool_fails(tool, store, monkeypatch):
    store.save_cards(Detector().look())
    monkeypatch.setattr("tallyard.reporter.store.boot_id", lambda: "another")
    tool.fault.write_text(NO_DRIVER)
    detector = Detector(*store.cards())
    assert health(detector) == [False, False] and GPU in detector.troubles
    tool.fault.write_text("")
    tool.show("0, GPU-n1, 0")
    assert health(detector) == [True] and not detector.troubles


@pytest.mark.parametrize(("resource", "expected"), [(GPU, "GPU-n0"), (PPU, "2")])
def test_device_variables_follow_the_cards_that_were_bound(tool, resource, expected):
    tool.show("0, GPU-n1, 0", "2, GPU-n0, 0")
    grant = bind("a", (), devices={resource: (0,)}, device_names={resource: ("GPU-n0",)})
    variables = environment(grant, "id", Detector().look())
    vendors = variables["NVIDIA_VISIBLE_DEVICES"] + variables["HGGC_VISIBLE_DEVICES"]
    assert variables["CUDA_VISIBLE_DEVICES"] == vendors == expected


@pytest.mark.parametrize(("declared", "expected"), [(64, 30), (48, 14), (8, 0), (100, 30)])
def test_outside_use_fills_what_is_withheld_first(declared, expected):
    assert meter.outside({"a": 4}, unused=30, machine=64, declared=declared) == expected


def test_a_report_never_exceeds_what_is_declared():
    assert meter.within({"a": 30, "b": 10}, 8) == {"a": 6, "b": 2}


@pytest.mark.parametrize(("cap", "busy_cores"), [(50, 1), (500, 1), (2500, 16)])
def test_pausing_averages_out_at_the_cap(cap, busy_cores):
    pacer, used = Pacer(cap, 0, 0), 0
    for tick in range(2000):
        used += 0.05 * busy_cores * pacer.may_run(tick * 0.05, used)
    assert used / 100 == pytest.approx(cap / 1000, rel=0.02)


@pytest.mark.parametrize(
    ("cap", "line"), [(1500, "150000 100000"), (1, "1000 1000000"), (None, "max 100000")]
)
def test_a_cap_is_written_within_the_kernels_limits(tmp_path, cap, line):
    assert not Cgroup(tmp_path).cap(cap)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert Cgroup(tmp_path).cap(cap) and (tmp_path / "cpu.max").read_text() == line


@pytest.mark.parametrize(
    ("place", "others", "controllers", "chosen"),
    [
        ("unit", "", "cpu memory", "unit"),
        ("unit/agent", "", "cpu", "unit"),
        ("unit", "1\n", "cpu", None),
        ("unit", "", "memory", None),
        ("", "", "cpu", None),
    ],
)
def test_only_a_cgroup_of_its_own_is_taken(tmp_path, place, others, controllers, chosen):
    (tmp_path / "unit/agent").mkdir(parents=True)
    (tmp_path / place / "cgroup.procs").write_text(f"{others}{os.getpid()}\n")
    for level in ("", "unit"):
        (tmp_path / level / "cgroup.controllers").write_text(controllers)
    assert own_cgroup(f"0::/{place}\n", tmp_path) == (chosen and tmp_path / chosen)
