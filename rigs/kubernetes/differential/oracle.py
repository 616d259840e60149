"""Asks the real kube-scheduler which nodes it would accept for each of many pods at once.

An extender is told the nodes that passed all filters, and refuses them. So nothing is ever bound,
and one attempt shows the whole feasible set.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

from rigs.kubernetes.control_plane import HOST, ControlPlane, minor_version, object_path


class Verdict(NamedTuple):
    feasible: list[str]
    reason: str
    """`Unschedulable`, or `SchedulerError` if the attempt was given up."""
    message: str


@contextmanager
def _extender(heard):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            heard[asked["Pod"]["metadata"]["namespace"]] = sorted(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def _create(plane, found):
    plane.create(found)
    if found["metadata"].get("deletionTimestamp"):
        plane.request("DELETE", object_path(found))  # with no kubelet, it stays terminating


def verdicts(cases):
    """By case name, which must be its namespace. Each pod must keep to its own case's nodes."""
    # With its gates on, kube-scheduler 1.34 crashes on a request that spans small slices.
    plain = [case for case in cases if "DRA of 1.34" in case["features"] and minor_version() < 35]
    others = [case for case in cases if case not in plain]
    return _verdicts(others, later_features=True) | (_verdicts(plain, False) if plain else {})


def _verdicts(cases, later_features):
    heard = {}
    with ControlPlane(later_features=later_features) as plane, _extender(heard) as url:
        with ThreadPoolExecutor(4) as workers:
            list(workers.map(lambda case: [_create(plane, o) for o in case["objects"]], cases))
            list(workers.map(lambda case: plane.create(case["pod"]), cases))
        plane.start_scheduler(
            percentageOfNodesToScore=100,
            podInitialBackoffSeconds=3600,
            podMaxBackoffSeconds=3600,
            extenders=[{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
            # These plug-ins evict pods and clear allocations, which would change the question.
            profiles=[{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        )
        found = {}
        for case in cases:
            [condition] = plane.wait_until(
                lambda case=case: plane.read(case["pod"])["status"].get("conditions"),
                f"kube-scheduler to try case {case['name']}",
                600,
            )
            feasible = heard.get(case["name"], [])
            found[case["name"]] = Verdict(feasible, condition["reason"], condition["message"])
    return found
