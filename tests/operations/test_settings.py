"""Flags, variables and the TOML file, seen through what `role set --dry-run` would send."""

import json
import logging
from pathlib import Path

import pytest

from rigs.checkout import ROOT
from tallyard.cli import catalog
from tallyard.cli.log_setup import start_logging
from tallyard.cli.settings_file import SettingsFile

SET = ("role", "set", "ml", "--dry-run")


def with_file(tallyard, text, *arguments):
    Path("s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tallyard(*(arguments or SET), "--config", "s.toml")


def test_a_flag_beats_a_variable_which_beats_the_narrowest_table(tallyard, monkeypatch):
    def pool(text, *flags):
        return json.loads(with_file(tallyard, text, *SET, *flags).out).get("pool")

    text = 'pool = "top"\n[node]\npool = "of another command"\n'
    assert pool(text) == "top"
    assert pool(text := text + '[role]\npool = "group"\n') == "group"
    assert pool(text := text + '[role.set]\npool = "own"\n') == "own"
    monkeypatch.setenv("TALLYARD_POOL", "variable")
    assert pool(text) == "variable"
    assert pool(text, "--pool=flag") == "flag"


def test_numbers_lists_and_switches_in_a_file_named_by_a_variable(tallyard, monkeypatch):
    Path("s.toml").write_text(
        "web_port = 1\n[role.set]\ndry_run = true\nweight = 2.5\npool = 7\n"
        'limit = "cpu=9"\nguarantee = ["cpu=1", "disk=2"]\n'
    )
    monkeypatch.setenv("TALLYARD_CONFIG", "s.toml")
    assert json.loads(tallyard("role", "set", "ml").out) == {
        "type": "role",
        "pool": "7",
        "role": "ml",
        "weight": 2.5,
        "guarantee": {"cpu": 1, "disk": 2},
        "limit": {"cpu": 9},
    }


def test_brokers_may_be_a_list(tallyard, monkeypatch, closed_address):
    monkeypatch.delenv("TALLYARD_BROKERS")
    ran = with_file(tallyard, f'brokers = ["{closed_address}", "{closed_address}"]', "audit")
    assert f"{closed_address},{closed_address}" in ran.mistake


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(tallyard, encoding):
    saved = '# ours\r\n\r\npool = "café"\r\n'.encode(encoding)
    assert json.loads(with_file(tallyard, saved).out)["pool"] == "café"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('broker = "x"', "broker: there is no such setting; did you mean `brokers`?"),
        ("web-prot = 1", "web-prot: there is no such setting; did you mean `web-port`?"),
        ("[role.set]\nwieght = 1", "role.set.wieght: there is no such setting; did you mean `we"),
        ("[role]\nweb-port = 1", "role.web-port: there is no such setting"),
        ("[wroker]", "there is no command 'wroker'; did you mean `worker`?"),
        ("[role.sett]", "there is no command 'role.sett'; did you mean `role.set`?"),
        ("[role.set.limit]\ncpu = 1", "there is no command 'role.set.limit'"),
        ('weight = "heavy"', "weight: Input should be a valid number"),
        ('dry-run = "yes"', "dry-run: give true or false"),
        ("pool = true", "pool: give text in quotes"),
        ('pool = ["a", "b"]', "pool: give one value"),
        ('ca-file = "\\u0000"', "ca-file: a value cannot hold the character NUL"),
        ("dry-run = true\ndry_run = false", "dry-run: given twice"),
        ('sasl_password = "hunter2"', "sasl-password: secrets do not go here"),
        ("\npool = hunter2", 'not TOML: Invalid value (at line 2, column 8); write key = "text"'),
        ("pool = \u201ca\u201d", "not TOML: Invalid value (at line 1, column 8); use straight"),
        ("pool = " + "[" * 5000, "nested too deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_file_is_one_line_with_its_place(tallyard, text, said):
    line = with_file(tallyard, text).mistake
    assert line.startswith(f"s.toml: {said}")
    assert "hunter2" not in line


def test_a_bad_variable_is_named(tallyard, monkeypatch):
    monkeypatch.setenv("TALLYARD_WEIGHT", "heavy")
    assert tallyard(*SET).mistake.startswith("TALLYARD_WEIGHT: ")
    assert tallyard(*SET, "--weight=2").status == 0


def test_every_option_of_every_command_has_a_variable_of_its_flags_name():
    for command in catalog.every_command().values():
        flags = {option.opts[0]: option.envvar for option in catalog.options(command).values()}
        assert {"--config", "--log-format", "--verbose"} <= flags.keys()
        assert len(flags) == sum(one.param_type_name == "option" for one in command.params)
        for flag, variable in flags.items():
            assert variable == "TALLYARD" + flag[1:].replace("-", "_").upper()


def test_the_file_for_systemd_is_valid(tallyard):
    example = ROOT / "deploy/systemd/tallyard.toml"
    ran = tallyard("node", "--print", "--state-dir=state", "--config", example)
    assert json.loads(ran.out)["labels"]["rack"] == "r1"


def test_a_path_may_begin_at_home_and_an_option_is_no_table(tallyard, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    file = tmp_path / "node.toml"
    file.write_text('[node]\nstate-dir = "~/state"\nname = "~"')
    found = SettingsFile(file).settings(("node",), catalog.load("node"))
    assert (found["state_dir"].value, found["name"].value) == (f"{tmp_path}/home/state", "~")
    file.write_text("[node]\nresources = {cpu = 4}")
    assert "node.resources: give text" in tallyard("node", "--print", "--config", file).mistake


NAME = "a\n2026-01-01T00:00:00.000Z ERROR forged \x1b[2J"


def logged(tallyard, capsys, command, as_json=False):
    start_logging(command, as_json, verbose=False)
    logging.getLogger("aiokafka").error("a library's retry")
    logging.getLogger("tallyard.test").info("claim %s", NAME)
    try:
        raise ValueError(NAME)
    except ValueError:
        logging.getLogger("tallyard.test").warning("failed", exc_info=True)
    return capsys.readouterr().err.splitlines()


def test_a_name_cannot_forge_a_log_line_or_steer_the_terminal(tallyard, capsys):
    first, second, *traceback = logged(tallyard, capsys, "worker")
    assert first.endswith(r"Z INFO claim a\n2026-01-01T00:00:00.000Z ERROR forged \x1b[2J")
    assert second.endswith("Z WARNING failed")
    assert traceback and all(line.startswith("    ") and line.isprintable() for line in traceback)


def test_a_short_command_only_warns(tallyard, capsys):
    assert logged(tallyard, capsys, "describe")[0] == "failed"


def test_json_logs_are_one_object_a_line_to_the_last(tallyard, capsys):
    first, second = map(json.loads, logged(tallyard, capsys, "node", as_json=True))
    assert (first["level"], first["message"]) == ("info", f"claim {NAME}")
    assert second["exception"].endswith(f"ValueError: {NAME}")
    ran = tallyard("audit", "--log-format=json")
    assert ran.status == 1
    assert json.loads(ran.err)["message"].startswith("cannot reach Kafka")
