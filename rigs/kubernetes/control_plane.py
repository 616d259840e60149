"""A throwaway Kubernetes control plane on loopback: etcd and the API server, with no kubelet."""

import json
import secrets
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import psutil

from rigs.kubernetes import objects as k
from tallyard.kafka.local_broker import free_port

PROGRAMS = ("openssl", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
HOST = "127.0.0.1"
START_SECONDS = 180

_PLURALS = {"DeviceClass": "deviceclasses", "PriorityClass": "priorityclasses"}
_PLURALS |= {"RuntimeClass": "runtimeclasses", "StorageClass": "storageclasses"}
_PLURALS |= {"ValidatingAdmissionPolicy": "validatingadmissionpolicies"}
_CLUSTER_WIDE = {"Node", "Namespace", "PersistentVolume", "ResourceSlice", *_PLURALS}
_PLURALS |= {"CSIStorageCapacity": "csistoragecapacities"}
_CLUSTER_WIDE |= {"CSIDriver", "CSINode", "CustomResourceDefinition", "DeviceTaintRule"}
_CLUSTER_WIDE |= {"ClusterRole", "ClusterRoleBinding", "ValidatingAdmissionPolicyBinding"}


_LATER_DRA = ("DeviceTaints", "ConsumableCapacity", "ExtendedResource", "PartitionableDevices")
_LATER_DRA += ("DeviceBindingConditions",)


@cache
def minor_version():
    """Of the programs on the PATH."""
    said = subprocess.run(
        ["kube-apiserver", "--version"], capture_output=True, text=True, check=True
    )
    return int(said.stdout.split(".")[1])


def _later_features():
    """The gates and the API that 1.34 needs for 1.37's DRA, or that 1.37 needs for PodGroups."""
    if minor_version() >= 37:
        return "GenericWorkload=true", "scheduling.k8s.io/v1beta1=true"
    return ",".join(f"DRA{name}=true" for name in _LATER_DRA), "resource.k8s.io/v1alpha3=true"


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


def collection_path(found):
    version, kind = found["apiVersion"], found["kind"]
    namespace = found.get("metadata", {}).get("namespace", "default")
    scope = "" if kind in _CLUSTER_WIDE else f"/namespaces/{namespace}"
    root = "/apis" if "/" in version else "/api"
    return f"{root}/{version}{scope}/{_PLURALS.get(kind, kind.lower() + 's')}"


def object_path(found):
    return f"{collection_path(found)}/{found['metadata']['name']}"


class ControlPlane:
    """A context manager. `controllers` names those that kube-controller-manager is to run."""

    def __init__(self, controllers=(), scheduler=False, api_flags=(), later_features=False):
        self._controllers, self._scheduler, self._api_flags = controllers, scheduler, api_flags
        self._gates = []
        if later_features:
            gates, api = _later_features()
            self._gates = [f"--feature-gates={gates}"]
            self._api_flags = [*api_flags, *self._gates, f"--runtime-config={api}"]
        self._processes = {}
        self._connections = threading.local()
        self.token = secrets.token_hex(16)

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="tallyard-kube-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self.stop(name)
        shutil.rmtree(self.directory, ignore_errors=True)

    def _start(self):
        self.certificate, self._key = self.directory / "tls.crt", self.directory / "tls.key"
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2",
             "-subj", "/CN=tallyard-test", "-addext", f"subjectAltName=IP:{HOST}",
             "-keyout", self._key, "-out", self.certificate],
            check=True, capture_output=True,
        )  # fmt: skip
        self._tls = ssl.create_default_context(cafile=self.certificate)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._etcd, self._peer = f"http://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}"
        self._start_etcd()
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.kubeconfig = self.write_kubeconfig("admin", self.token)
        self.start_api_server()
        if self._controllers:
            self.start_controllers()
        if self._scheduler:
            self.start_scheduler()

    def _start_etcd(self):
        self._spawn(
            "etcd", f"--data-dir={self.directory / 'etcd'}", "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd}", f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={self._peer}", f"--initial-advertise-peer-urls={self._peer}",
            f"--initial-cluster=default={self._peer}",
        )  # fmt: skip

    def rewind(self):
        """Restarts etcd and the API server on the objects that they had at the first call."""
        data, kept = self.directory / "etcd", self.directory / "etcd-kept"
        self.stop("kube-apiserver")
        self._processes["etcd"].terminate()
        self._processes.pop("etcd").wait()
        if kept.exists():
            shutil.rmtree(data)
            shutil.copytree(kept, data)
        else:
            shutil.copytree(data, kept)
        self._start_etcd()
        self.start_api_server()

    def watch(self, path):
        """Yields a line for each change, with only the object's metadata."""
        accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
        with closing(HTTPSConnection(HOST, self.port, context=self._tls)) as connection:
            headers = {"Authorization": f"Bearer {self.token}", "Accept": accept}
            connection.request("GET", f"{path}&watch=true", headers=headers)
            yield from connection.getresponse()

    def write_kubeconfig(self, name, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def start_api_server(self):
        self._spawn(
            "kube-apiserver", f"--etcd-servers={self._etcd}", f"--secure-port={self.port}",
            f"--bind-address={HOST}", f"--advertise-address={HOST}",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
            f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.directory / 'tokens.csv'}", "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={self._key}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", *self._api_flags,
        )  # fmt: skip
        self.wait_until(self._is_ready, "the API server to be ready", START_SECONDS)

    def restart_api_server(self):
        """Kills it, and starts it again on the same port and data."""
        self.stop("kube-apiserver")
        self.start_api_server()

    def start_controllers(self):
        self._spawn(
            "kube-controller-manager", f"--kubeconfig={self.kubeconfig}", "--secure-port=0",
            f"--controllers={','.join(self._controllers)}", "--leader-elect=false",
            "--kube-api-qps=1000", "--kube-api-burst=2000", *self._gates,
            "--pvclaimbinder-sync-period=1s", f"--flex-volume-plugin-dir={self.directory}/flex",
        )  # fmt: skip

    def start_scheduler(self, served=False, **settings):
        """`settings` are fields of a KubeSchedulerConfiguration. `served` opens its web pages."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 10000},
            "leaderElection": {"leaderElect": False},
        }
        path = self.directory / "scheduler.json"
        path.write_text(json.dumps(config | settings))
        self._scheduler_port = free_port() if served else 0
        self._spawn(
            "kube-scheduler", f"--config={path}", f"--secure-port={self._scheduler_port}",
            f"--bind-address={HOST}", "--authorization-always-allow-paths=/readyz,/metrics",
            f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self._key}",
            *self._gates,
        )  # fmt: skip

    def scheduler_page(self, path):
        """`/readyz` or `/metrics`; None unless it answers with 200."""
        opener = build_opener(ProxyHandler({}), HTTPSHandler(context=self._tls))
        try:
            with opener.open(f"https://{HOST}:{self._scheduler_port}{path}", timeout=30) as reply:
                return reply.read().decode()
        except (OSError, HTTPException):
            return None

    def processes(self):
        return {name: psutil.Process(process.pid) for name, process in self._processes.items()}

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def _spawn(self, name, *flags):
        path = shutil.which(name)
        if path is None:
            raise SystemExit(f"`{name}` is not on the PATH; .ci/run shows how to install it")
        # An empty environment keeps proxies and the user's own cluster out of it.
        with open(self.directory / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(
                [path, *flags], env={}, cwd=self.directory, stdout=log, stderr=log
            )

    def _is_ready(self):
        try:
            return self.request("GET", "/readyz") and self.get("/api/v1/namespaces/default")
        except (ApiError, OSError, HTTPException):
            return False

    def wait_until(self, condition, what, seconds=60):
        """Returns the condition's first true value."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} has exited:\n{self.log(name)[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {seconds} s for {what}")
            time.sleep(0.1)
        return value

    def request(self, method, path, body=None, content_type="application/json"):
        """As the administrator. `body` may be encoded. Returns JSON or text; raises ApiError."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        server = self._processes.get("kube-apiserver")
        mine = self._connections
        if getattr(mine, "server", False) is not server or time.monotonic() - mine.used > 30:
            mine.connection = HTTPSConnection(HOST, self.port, context=self._tls, timeout=60)
        mine.server, mine.used = server, time.monotonic()
        try:
            content = body if isinstance(body, str | bytes | None) else json.dumps(body)
            content = content.encode() if isinstance(content, str) else content
            mine.connection.request(method, path, content, headers)
            response = mine.connection.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, HTTPException):
            mine.connection.close()
            raise
        if response.status >= 400:
            raise ApiError(response.status, text)
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def get(self, path):
        return self.request("GET", path)

    def read(self, found):
        """The stored form of an object."""
        return self.get(object_path(found))

    def patch(self, found, change, subresource=""):
        path = f"{object_path(found)}/{subresource}".rstrip("/")
        return self.request("PATCH", path, change, "application/merge-patch+json")

    def create(self, found):
        """With its status, which the API server drops at creation for all but Nodes."""
        stored = self.request("POST", collection_path(found), found)
        if found["kind"] == "PriorityClass":
            self.wait_for_priority_class(stored["metadata"]["name"])
        if found.get("status") and found["kind"] != "Node":
            return self.patch(stored, {"status": found["status"]}, "status")
        return stored

    def wait_for_priority_class(self, name):
        """Admission reads classes from a cache, and refuses a pod whose class is not yet in it."""
        pod = k.pod("priority-probe", priorityClassName=name)

        def is_known():
            try:
                return self.request("POST", f"{collection_path(pod)}?dryRun=All", pod)
            except ApiError as error:
                return "no PriorityClass" not in str(error)

        self.wait_until(is_known, f"PriorityClass {name}")

    def create_all(self, objects):
        """Several at a time, so not quite in order."""
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(self.create, objects))

    def delete(self, found):
        """At once, since no kubelet would finish a graceful deletion."""
        return self.request("DELETE", object_path(found), {"gracePeriodSeconds": 0})
