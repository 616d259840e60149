"""Each file of deploy/, checked with its own tool. No container is run."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from rigs.checkout import ROOT
from tallyard.cli import catalog
from tests.support.control_plane import control_plane
from tests.support.needs import program

DEPLOY = ROOT / "deploy"


def options_of(arguments, variables=()):
    """Parses a command line as the command would, and checks that its variables are settings."""
    command = catalog.load(arguments[0])
    known = {option.envvar for option in catalog.options(command).values()}
    assert set(variables) <= known | {"TALLYARD_WEB_TOKEN"}
    return command.make_context("tallyard", arguments[1:]).params


def test_compose():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode and "openssl rand" in refused.stderr
    with_token = os.environ | {"TALLYARD_WEB_TOKEN": "0123456789abcdef"}
    services = json.loads(subprocess.check_output(command, env=with_token))["services"]
    assert services.keys() == {"kafka", "worker", "console", "prometheus", "grafana"}
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        mounts = [one["source"] for one in service.get("volumes", ()) if one["type"] == "bind"]
        assert all(Path(source).is_file() for source in mounts)
    worker, console = (
        options_of(services[name]["command"], services[name]["environment"])
        for name in ("worker", "console")
    )
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())["scrape_configs"]
    assert job["dns_sd_configs"] == [{"names": ["worker"], "type": "A", "port": worker["web_port"]}]
    assert console["web_port"] == services["console"]["ports"][0]["target"]
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert services["worker"]["environment"]["TALLYARD_BROKERS"] in advertised


def test_the_image_has_all_that_the_wheel_is_built_from():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--)(.*) \S+$", dockerfile, re.MULTILINE)
    copied = {name for line in copies for name in line.split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", project["project"]["readme"], *wheel["packages"]}
    assert copied == {Path(name).parts[0] for name in (*needed, *wheel["force-include"])}
    assert copied == set(
        re.findall("^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    )
    (compiling,) = re.findall(r"^RUN python (-c .*)", dockerfile, re.MULTILINE)
    subprocess.run([sys.executable, *shlex.split(compiling)], check=True)


def test_systemd(tmp_path):
    text = (DEPLOY / "systemd/tallyard-node.service").read_text()
    executable, *arguments = re.search("^ExecStart=(.*)", text, re.MULTILINE)[1].split()
    assert options_of(arguments)["config"] == Path("/etc/tallyard/tallyard.toml")
    (unit := tmp_path / "tallyard-node.service").write_text(
        text.replace(executable, sys.executable)
    )
    verify = [program("systemd-analyze"), "verify", unit]
    said = subprocess.run(verify, capture_output=True, text=True, check=True).stderr.splitlines()
    # Before version 254, systemd ignores DelegateSubgroup.
    assert not [line for line in said if unit.name in line and "DelegateSubgroup" not in line]


def test_kubernetes():
    with control_plane() as plane:

        def kubectl(*arguments, check=True):
            command = [program("kubectl"), f"--kubeconfig={plane.kubeconfig}", *arguments]
            command.append(f"--cache-dir={plane.directory / 'cache'}")
            return subprocess.run(command, capture_output=True, text=True, check=check)

        # Pod Security warns of a template that breaks its `restricted` profile.
        assert not kubectl("apply", "-k", DEPLOY / "kubernetes", "--validate=strict").stderr
        variables = plane.get("/api/v1/namespaces/tallyard/configmaps/tallyard")["data"]
        deployments = plane.get("/apis/apps/v1/namespaces/tallyard/deployments")["items"]
        assert len(deployments) == 3
        for deployment in deployments:
            pod = deployment["spec"]["template"]["spec"]
            (container,) = pod["containers"]
            own = [variable["name"] for variable in container.get("env", ())]
            options = options_of(container["args"], [*variables, *own])
            ports = [port["containerPort"] for port in container.get("ports", ())]
            assert ports == ([options["web_port"]] if "web_port" in options else [])
            assert container["image"] == "tallyard:latest" and not pod["enableServiceLinks"]

        def rights(account):
            user = f"--as=system:serviceaccount:tallyard:{account}"
            listed = kubectl("auth", "can-i", "--list", "--namespace=tallyard", user).stdout
            return {" ".join(line.split()) for line in listed.splitlines()}

        nobody = rights("nobody")
        assert rights("tallyard-worker") == rights("tallyard-console") == nobody
        further = rights("tallyard-bridge") - nobody
        assert "pods/binding [] [] [create]" in further
        assert not [right for right in further if re.search(r"\*|secrets|delete", right)]
