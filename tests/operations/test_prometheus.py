"""A real Prometheus, with deploy/'s configuration and rules, scrapes a real worker."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack

import pytest
import yaml

from rigs.checkout import ROOT
from rigs.prometheus import RULES, Prometheus
from rigs.waiting import wait_for
from tallyard.client import BlockingClient
from tests.support.needs import program
from tests.support.rounds import GPU, claim, node

TOKEN = "0123456789abcdef"
ALERTS = [rule for group in yaml.safe_load(RULES)["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((ROOT / "deploy/grafana/tallyard.json").read_text())


def queries():
    for panel in DASHBOARD["panels"]:
        yield from (target["expr"] for target in panel.get("targets", ()))
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            yield re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", variable["query"])
    # In a healthy deployment an alert's threshold leaves nothing, so ask for what it compares.
    yield from (re.sub(r" (==|>) [\d.]+$", "", alert["expr"]) for alert in ALERTS)


@pytest.fixture
def start_prometheus(tmp_path):
    program("prometheus")
    with ExitStack() as stack:
        yield lambda port, token: stack.enter_context(Prometheus(tmp_path, [port], token, True))


def test_every_query_has_data_and_killing_the_worker_fires_the_alert(
    kafka, start_worker, start_prometheus, tmp_path
):
    (token_file := tmp_path / "token").write_text(TOKEN)
    worker = start_worker(f"--web-token-file={token_file}", "--snapshot-every=1", ready=False)
    prometheus = start_prometheus(worker.port, token_file)
    worker.wait_ready()
    wired = {GPU: {"links": [[0, 2, 1], [2, 0, 1], [1, 1, 0]]}}
    unanswered = {
        query.replace("$pool", ".*").replace("$resource", GPU).replace("$__rate_interval", "1m")
        for query in queries()
    }

    def has_data(query):
        found = prometheus.ask("query", query=query)["result"]
        return found and all(one["value"][1] != "NaN" for one in found)

    def all_answer():
        client.send(claim("c", {GPU: 2}, role="ml"), {"type": "release", "claim": "c"})
        unanswered.difference_update([query for query in unanswered if has_data(query)])
        return not unanswered

    def firing():
        return {labels["alertname"] for labels in prometheus.firing()}

    with BlockingClient(kafka) as client:
        client.send(
            {"type": "pool", "oversubscription": {"estimator": "fixed", "resources": {"cpu": 2}}},
            {"type": "pool", "fairness_half_life_ms": 1000},
            node("n", {"cpu": 8, GPU: 3}, topology=wired),
            {"type": "role", "role": "ml", "guarantee": {GPU: 2}},
            claim("steady", {GPU: 1}, role="ml"),
            claim("idle", {"cpu": 1}, tier="scavenged"),
        )
        wait_for(all_answer, unanswered)
    death = {"TallyardNoWorker", "TallyardWorkerDown"}
    wait_for(lambda: not death & firing(), "the alerts of the start to end")

    scrape = urllib.request.Request(f"http://127.0.0.1:{worker.port}/metrics")
    scrape.add_header("Authorization", f"Bearer {TOKEN}")
    with urllib.request.urlopen(scrape) as reply:
        subprocess.run([program("promtool"), "check", "metrics"], input=reply.read(), check=True)

    worker.kill()
    wait_for(lambda: death <= firing(), "the alerts")


def test_the_rules_pass_their_tests_and_each_is_tested_and_explained():
    tests = ROOT / "deploy/prometheus/alerts_test.yaml"
    subprocess.run([program("promtool"), "test", "rules", tests], check=True)
    cases = [
        case
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    names = {alert["alert"] for alert in ALERTS}
    assert names == {case["alertname"] for case in cases if "exp_alerts" in case}
    assert names == set(re.findall(r"`(Tallyard\w+)`", (ROOT / "docs/metrics.md").read_text()))


def test_the_configuration_is_valid():
    config = ROOT / "deploy/prometheus/prometheus.yaml"
    subprocess.run([program("promtool"), "check", "config", "--syntax-only", config], check=True)
