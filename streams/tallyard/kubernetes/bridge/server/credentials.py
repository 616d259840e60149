"""Where the API server is and how to log in, from a kubeconfig or from inside a pod."""

import asyncio
import json
import os
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.kubeconfig import DEFAULT_KUBECONFIG, SERVICE_ACCOUNT, SingleConfig
from lightkube.config.models import NameValue, User
from msgspec.structs import replace

from tallyard.errors import TallyardError
from tallyard.formats.text import read_text
from tallyard.kubernetes.cluster import Object, dig
from tallyard.model.values import excerpt

_PLUGIN_SECONDS = 60


class Credentials:
    """`cluster` is the kubeconfig's entry, for the fields that lightkube does not read."""

    def __init__(self, config: SingleConfig, source: str, cluster: Object) -> None:
        self.server = config.cluster.server.rstrip("/")
        self.server_name: str | None = cluster.get("tls-server-name")
        self.proxy: str | None = cluster.get("proxy-url")
        self.source = source
        self._user = _usable(config.user or User(), config)
        self._header: str | None = None
        self._asking = asyncio.Lock()
        address = urlsplit(self.server)
        if address.scheme not in ("https", "http") or not address.hostname or address.username:
            raise TallyardError(f"{source}: write the cluster's `server` as https://HOST:PORT")
        try:
            self.tls: ssl.SSLContext = verify_cluster(config.cluster, self._user, config.abs_file)
        except (OSError, ValueError, TypeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TallyardError(f"{source}: cannot use its certificates: {cause}") from None

    async def headers(self) -> dict[str, str]:
        if self._header is None:
            async with self._asking:
                if self._header is None:
                    self._header = await self._ask()
        return {"Authorization": self._header} if self._header else {}

    def expire(self) -> None:
        """The token is read, or the plug-in is run, again for the next request."""
        self._header = None

    async def _ask(self) -> str:
        try:
            if (auth := user_auth(self._user)) is None:
                return ""
            async with asyncio.timeout(_PLUGIN_SECONDS):
                request = await anext(auth.async_auth_flow(httpx2.Request("GET", self.server)))
        except (ConfigError, OSError, ValueError, LookupError, TypeError) as error:
            cause = " ".join(str(error).split())[:300] or "no answer"
            raise TallyardError(f"{self.source}: cannot get a token: {cause}") from None
        return request.headers["Authorization"].strip()


def find_credentials(kubeconfig: Path | None, context: str | None) -> Credentials:
    """The given file, then $KUBECONFIG, then the pod's service account, then ~/.kube/config."""
    listed = [path for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    if kubeconfig is None and len(listed) > 1:
        raise TallyardError("KUBECONFIG lists several files; choose one with --kubeconfig")
    if kubeconfig is None and not listed and "KUBERNETES_SERVICE_HOST" in os.environ:
        return in_cluster(Path(SERVICE_ACCOUNT))
    path = (kubeconfig or Path(listed[0] if listed else DEFAULT_KUBECONFIG)).expanduser()
    if not path.exists():
        raise TallyardError(f"{path}: there is no such kubeconfig; give one with --kubeconfig")
    return from_kubeconfig(path, context)


def in_cluster(account: Path) -> Credentials:
    try:
        config = KubeConfig.from_service_account(account).get()
    except (ConfigError, KeyError) as error:
        raise TallyardError(f"this pod has no service account to use: {error}") from None
    assert config is not None
    return Credentials(config, str(account), {})


def from_kubeconfig(path: Path, context: str | None = None) -> Credentials:
    # No message quotes the file, which holds secrets.
    try:
        document = yaml.safe_load(read_text(str(path)))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise TallyardError(f"{path}{f':{mark.line + 1}' if mark else ''}: not YAML") from None
    if not (dig(document, "clusters") and dig(document, "contexts")):
        raise TallyardError(f"{path}: a kubeconfig needs `clusters` and `contexts`")
    try:
        whole = KubeConfig.from_dict(document | {"users": document.get("users") or []}, path)
        name = context or whole.current_context
        if not name or name not in whole.contexts:
            known = ", ".join(map(excerpt, list(whole.contexts)[:8]))
            raise TallyardError(f"{path}: choose a context with --context: {known}")
        config = whole.get(name)
        assert config is not None
        entries = {each["name"]: each["cluster"] for each in document["clusters"]}
        cluster = entries[config.context.cluster]
        # lightkube would fall back on a port of this machine.
        if not cluster.get("server"):
            raise TallyardError(
                f"{path}: cluster {excerpt(config.context.cluster)} has no `server`"
            )
        return Credentials(config, str(path), cluster)
    except KeyError as error:
        raise TallyardError(f"{path}: the kubeconfig lacks {excerpt(error.args[0])}") from None
    except (ValueError, TypeError) as error:
        raise TallyardError(f"{path}: not a kubeconfig: {error}") from None


def _usable(user: User, config: SingleConfig) -> User:
    if user.token_file:
        return replace(user, token_file=str(config.abs_file(user.token_file)))
    if user.exec is None:
        return user
    # lightkube knows only the protocol's beta name, and does not tell the plug-in its version.
    told = {"apiVersion": user.exec.apiVersion, "kind": "ExecCredential"}
    info = NameValue("KUBERNETES_EXEC_INFO", json.dumps(told | {"spec": {"interactive": False}}))
    command = user.exec.command
    plugin = replace(
        user.exec,
        apiVersion="client.authentication.k8s.io/v1beta1",
        command=os.path.abspath(config.abs_file(command)) if os.sep in command else command,
        env=[*(user.exec.env or ()), info],
    )
    return replace(user, exec=plugin)
