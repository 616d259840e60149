"""How the bridge finds its API server and logs in, and what it says when it cannot."""

import base64
import sys

import pytest
import yaml

from rigs.kubernetes.control_plane import HOST
from tallyard.errors import TallyardError
from tallyard.kubernetes.bridge.server.api import Api
from tallyard.kubernetes.bridge.server.credentials import (
    find_credentials,
    from_kubeconfig,
    in_cluster,
)
from tests.support.kafka import run_tallyard

pytestmark = pytest.mark.xdist_group("bridge")

PLUGIN = """\
import json, os, sys
told = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert told["apiVersion"] == "client.authentication.k8s.io/v1"
print(json.dumps(told | {"status": {"token": sys.argv[1]}}))
"""


def kubeconfig(directory, cluster, user):
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "here",
    }
    (directory / "config").write_text(yaml.safe_dump(config))
    return directory / "config"


def cluster_of(plane):
    authority = base64.b64encode(plane.certificate.read_bytes()).decode()
    return {"server": plane.url, "certificate-authority-data": authority}


async def who(credentials):
    api = Api(credentials)
    api.writable_until = float("inf")
    try:
        found = await api.write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return found["status"]["userInfo"]["username"]
    finally:
        await api.close()


async def test_a_service_account_whose_token_is_rotated(deployment, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(deployment.plane.port))
    (tmp_path / "ca.crt").write_bytes(deployment.plane.certificate.read_bytes())
    (tmp_path / "namespace").write_text("tallyard")
    (tmp_path / "token").write_text("expired")
    credentials = in_cluster(tmp_path)
    assert await credentials.headers() == {"Authorization": "Bearer expired"}
    (tmp_path / "token").write_text(deployment.token)
    assert await who(credentials) == "system:serviceaccount:tallyard:tallyard-bridge"


async def test_a_credential_plug_in(deployment, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    plugin["args"] = ["-c", PLUGIN, deployment.plane.token]
    path = kubeconfig(tmp_path, cluster_of(deployment.plane), {"exec": plugin})
    assert await who(from_kubeconfig(path)) == "admin"

    plugin["args"] = ["-c", "raise SystemExit('log in\\nfirst')"]
    path = kubeconfig(tmp_path, cluster_of(deployment.plane), {"exec": plugin})
    with pytest.raises(TallyardError, match=r"cannot get a token: .* log in first"):
        await from_kubeconfig(path).headers()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_kubeconfig_as_windows_saves_it(tmp_path, monkeypatch, encoding):
    path = kubeconfig(tmp_path, {"server": "https://cluster.invalid/"}, {"tokenFile": "token"})
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    (tmp_path / "token").write_text("secret\n")
    monkeypatch.setenv("KUBECONFIG", str(path))
    credentials = find_credentials(None, None)
    assert credentials.server == "https://cluster.invalid"
    assert await credentials.headers() == {"Authorization": "Bearer secret"}


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("clusters:", "clusters: [", r"config:2: not YAML"),
        ("clusters:", "other:", "needs `clusters` and `contexts`"),
        ("current-context: here", "", "choose a context with --context: 'here'"),
        ("user: u", "user: v", "lacks 'v'"),
        ("server:", "serve:", "cluster 'c' has no `server`"),
        ("https://", "", "write the cluster's `server` as https://HOST:PORT"),
        ("token: hunter2", "token: [hunter2]", "not a kubeconfig"),
        ("token: hunter2", "client-certificate: missing.pem", "cannot use its certificates"),
    ],
)
def test_a_bad_kubeconfig_gets_one_line_with_no_secret(tmp_path, old, new, complaint):
    path = kubeconfig(tmp_path, {"server": "https://cluster.invalid"}, {"token": "hunter2"})
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(TallyardError, match=complaint) as caught:
        from_kubeconfig(path)
    assert "\n" not in str(caught.value) and "hunter2" not in str(caught.value)


def test_a_bridge_that_cannot_start_says_why(deployment, tmp_path):
    plane = deployment.plane

    def complaint(cluster, token, *options):
        path = kubeconfig(tmp_path, cluster, {"token": token})
        done = run_tallyard(
            deployment.kafka, "kubernetes", "--kubeconfig", path, *options, check=False
        )
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        return done.stderr

    assert "is not trusted" in complaint({"server": plane.url}, deployment.token)
    assert "Unauthorized" in complaint(cluster_of(plane), "wrong")
    # Its role has no right to a Lease outside its own namespace.
    assert "see --lease-namespace" in complaint(cluster_of(plane), deployment.token)
    assert "--node-selector" in complaint(cluster_of(plane), deployment.token, "--node-selector==(")
