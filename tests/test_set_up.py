"""What a newcomer does first: the demo, and an installation."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rigs.checkout import ROOT, TALLYARD
from tests.support.needs import program


def demo_environment(tmp_path, **changes):
    (tmp_path / "scratch").mkdir()
    return os.environ | {"TMPDIR": str(tmp_path / "scratch"), **changes}


def assert_whole_demo(printed):
    assert len(re.findall(r"bind pretrain\S* +firm on \S+, PPUs( \d+){16}", printed)) == 4
    assert "valid counts are 1, 2, 4, 8, 16" in printed
    assert "revoke" in printed
    assert re.search(r"^Sound: \d+ rounds", printed, re.M)


def test_the_demo_runs_on_kafka_and_cleans_up(broker, tmp_path):
    done = subprocess.run(
        [*TALLYARD, "demo"], env=demo_environment(tmp_path), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert_whole_demo(done.stdout)
    assert re.search(r"^commands +passed", done.stdout, re.M)
    assert not list(tmp_path.glob("scratch/tallyard-demo-*"))


def test_ctrl_c_leaves_nothing_of_the_demo(broker, tmp_path):
    with subprocess.Popen(
        [*TALLYARD, "demo"],
        env=demo_environment(tmp_path, PYTHONUNBUFFERED="1"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        next(line for line in demo.stdout if line.startswith("Sending"))
        children = psutil.Process(demo.pid).children(recursive=True)
        os.killpg(demo.pid, signal.SIGINT)
        _, complaints = demo.communicate(timeout=60)
    assert (demo.returncode, complaints) == (130, "")
    assert len(children) >= 2 and not psutil.wait_procs(children, 10)[1]
    assert not list(tmp_path.glob("scratch/tallyard-demo-*"))


def test_without_java_the_demo_says_so_and_runs_embedded(tmp_path):
    env = demo_environment(tmp_path, PATH=str(tmp_path), JAVA_HOME="")
    done = subprocess.run([*TALLYARD, "demo"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Kafka needs Java" in done.stdout
    assert_whole_demo(done.stdout)


def test_an_installation_from_git_works_outside_the_checkout(tmp_path):
    """It installs what is committed, by way of a wheel."""
    program("git")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, f"--target={tmp_path}", f"git+{ROOT.as_uri()}"], check=True)
    script = """if True:
        import tallyard.formats.wire as wire, tallyard.simulation.lingjun as lingjun
        from tallyard.formats.events import event_from, read_event
        events = list(map(event_from, lingjun.cluster()))
        assert [read_event(wire.encode(event)) for event in events] == events
        print(wire.__file__, events[-1].topology["alibabacloud.com/ppu"].text.count("PPU15"))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    module, mentions = printed.split()
    assert Path(module).is_relative_to(tmp_path) and int(mentions) > 0
    assert (tmp_path / "bin/tallyard").exists()
