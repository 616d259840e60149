"""A relay on loopback between a bridge and the test's API server, at which faults are put in."""

import json
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from rigs.kubernetes.control_plane import HOST

_SUBRESOURCE = "/(status|binding|eviction)$"


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: tuple = ()


class Write(NamedTuple):
    step: str
    name: str
    body: dict
    forward: Callable[[], Answer]


def step_of(method, path, body):
    """None for Leases, Events, and the word that a pod waits, which any slow watch can cause."""
    last = path.rpartition("/")[2]
    if "/pods/" in path and last == "status":
        if "extendedResourceClaimStatus" in body["status"]:
            return "name"
        reasons = [each["reason"] for each in body["status"].get("conditions", ())]
        return "condition" if "SchedulerError" in reasons else None
    if "/pods/" in path:
        return last
    if "/persistentvolume" in path:
        return "select-node" if "/persistentvolumeclaims/" in path else "reserve-volume"
    if "/resourceclaims" not in path:
        return None
    if method == "POST":
        return "make"
    if body is None:
        return "protobuf"
    if last == "status":
        return "allocate" if body["status"].get("allocation") else "deallocate"
    return "protect" if body["metadata"]["finalizers"] else "unprotect"


class ApiTap(ThreadingHTTPServer):
    """`on_write(write)` gives the answer to each write, or None to hang up."""

    request_queue_size = 128

    def __init__(self, plane):
        super().__init__((HOST, 0), _Relay)
        self.url = f"http://{HOST}:{self.server_port}"
        self.plane = plane
        self.on_write = lambda write: write.forward()
        self.is_deaf = False
        """While set, watches bring nothing."""
        self._landed = []
        self.given_twice = []
        self._tls = ssl.create_default_context(cafile=plane.certificate)
        self._writing = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    @property
    def landed(self):
        """The step and the object's name of each write that the server took.

        It waits for a write under way, whose effect a test may have seen before the answer came.
        """
        with self._writing:
            return list(self._landed)

    def steps(self, *names):
        return [step for step, name in self.landed if name in names]

    def connect(self):
        return closing(HTTPSConnection(HOST, self.plane.port, context=self._tls))

    def relay(self, method, path, content, headers):
        def exchange():
            with self.connect() as server:
                server.request(method, path, content, headers)
                response = server.getresponse()
                return Answer(response.status, response.read())

        is_json = "json" in headers.get("Content-Type", "")
        bare, body = (
            path.partition("?")[0],
            json.loads(content.decode(errors="replace")) if is_json else None,
        )
        if not content or (step := step_of(method, bare, body)) is None:
            return exchange()
        name = (
            body["metadata"]["name"]
            if step == "make"
            else re.sub(_SUBRESOURCE, "", bare).split("/")[-1]
        )

        def forward():
            with self._writing:
                rivals = self._rivals(body) if step == "allocate" else []
                answer = exchange()
                if answer.status < 300:
                    self._landed.append((step, name))
                    self.given_twice += rivals
            return answer

        return self.on_write(Write(step, name, body, forward))

    def _rivals(self, claim):
        path = f"/apis/resource.k8s.io/v1/namespaces/{claim['metadata']['namespace']}"
        return [
            (claim["metadata"]["name"], other["metadata"]["name"])
            for other in self.plane.get(f"{path}/resourceclaims")["items"]
            if other["metadata"]["uid"] != claim["metadata"]["uid"]
            and devices_of(other, whole=True) & devices_of(claim)
        ]


def devices_of(claim, whole=False):
    results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
    return {(each["pool"], each["device"]) for each in results if not (whole and "shareID" in each)}


class _Relay(BaseHTTPRequestHandler):
    def handle_any(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        passed = ("Authorization", "Content-Type", "Accept")
        headers = {name: self.headers[name] for name in passed if name in self.headers}
        with suppress(OSError, HTTPException):
            if "watch=true" in self.path:
                self._stream(headers)
            elif answer := self.server.relay(self.command, self.path, content, headers):
                self._begin(answer.status, *answer.headers, ("Content-Length", len(answer.body)))
                self.wfile.write(answer.body)

    do_GET = do_POST = do_PUT = do_PATCH = handle_any

    def _stream(self, headers):
        with self.server.connect() as server:
            server.request("GET", self.path, headers=headers)
            response = server.getresponse()
            self._begin(response.status)
            while not self.server.is_deaf and (line := response.readline()):
                if not self.server.is_deaf:
                    self.wfile.write(line)

    def _begin(self, status, *headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
