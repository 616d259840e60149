"""A real Prometheus with deploy/'s configuration and rules, which scrapes workers on loopback."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

import yaml

from rigs.checkout import ROOT
from rigs.waiting import wait_for
from tallyard.kafka.local_broker import free_port

RULES = (ROOT / "deploy/prometheus/alerts.yaml").read_text()


class Prometheus:
    """If `hurried`, it also waits less than what is shipped does."""

    def __init__(self, directory, ports, token_file=None, hurried=False):
        self._address = f"127.0.0.1:{free_port()}"
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yaml").read_text())
        if hurried:
            config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"], job["authorization"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        if token_file:
            job["authorization"] = {"credentials_file": str(token_file)}
        (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
        rules = re.sub(r"for: \w+", "for: 1s", RULES) if hurried else RULES
        (directory / "alerts.yaml").write_text(rules)
        command = ["prometheus", "--config.file=prometheus.yaml", "--log.level=error"]
        command.append(f"--web.listen-address={self._address}")
        self._process = subprocess.Popen(command, cwd=directory)

    def __enter__(self):
        wait_for(self._is_up, "Prometheus")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def ask(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=30) as reply:
            return json.load(reply)["data"]

    def firing(self):
        """The labels of each alert."""
        return [one["labels"] for one in self.ask("alerts")["alerts"] if one["state"] == "firing"]

    def _is_up(self):
        assert self._process.poll() is None
        try:
            return self.ask("rules")
        except OSError:
            return False
