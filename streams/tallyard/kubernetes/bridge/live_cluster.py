"""The cluster's objects, kept current by list and watch, and by the answers to our own writes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from tallyard.errors import TallyardError
from tallyard.kubernetes.bridge.api import Api, ApiError, Refused, pauses
from tallyard.kubernetes.cluster import Cluster, Key, Object, dig, key_of

log = logging.getLogger(__name__)

Listener = Callable[[str, Object | None, Object | None], None]
"""Given the kind, the object before and the object after."""
Queries = dict[str, dict[str, str]]
"""The kinds to follow, each with its selectors."""

_DRA = "/apis/resource.k8s.io/v1"
_PLACES = {
    "Node": ("/api/v1", "nodes"),
    "Pod": ("/api/v1", "pods"),
    "Namespace": ("/api/v1", "namespaces"),
    "PersistentVolume": ("/api/v1", "persistentvolumes"),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims"),
    "DeviceClass": (_DRA, "deviceclasses"),
    "ResourceSlice": (_DRA, "resourceslices"),
    "ResourceClaim": (_DRA, "resourceclaims"),
}
_PAGE = "500"


def path_of(found: Object) -> str:
    """Of an object that has a namespace."""
    (root, plural), (namespace, name) = _PLACES[found["kind"]], key_of(found)
    return f"{root}/namespaces/{namespace}/{plural}/{name}"


def uid_of(found: Object) -> str:
    return str(found["metadata"]["uid"])


def version_of(found: Object) -> str:
    return str(found["metadata"]["resourceVersion"])


def node_of(pod: Object | None) -> str:
    return str(pod["spec"].get("nodeName", "")) if pod else ""


async def served_kinds(api: Api, node_selector: str) -> Queries:
    """Tries each kind once, so that a wrong address or a missing right ends in one line."""
    queries: Queries = {kind: {} for kind in _PLACES}
    queries["Pod"] = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    queries["Node"] = {"labelSelector": node_selector}
    for kind, (root, plural) in _PLACES.items():
        try:
            await api.once("GET", f"{root}/{plural}", query=queries[kind] | {"limit": "1"})
        except Refused as refusal:
            if refusal.status == 404 and root == _DRA:
                log.warning("the cluster does not serve %s in resource.k8s.io/v1", plural)
                del queries[kind]
            elif not refusal.is_overload:
                hint = {
                    400: "check --node-selector",
                    403: "deploy/kubernetes/bridge.yaml has the rights needed",
                }.get(refusal.status, "check the server and the user of the kubeconfig")
                raise TallyardError(f"{api.server}: listing {plural}: {refusal}; {hint}") from None
    return queries


class LiveCluster(Cluster):
    def __init__(self, api: Api, queries: Queries) -> None:
        super().__init__()
        self.listeners: list[Listener] = []
        self._api, self._queries = api, queries
        self._listed = {kind: asyncio.Event() for kind in queries}
        self._ahead: dict[str, set[Key]] = {kind: set() for kind in queries}
        """Objects of which we have seen a later version than the watch has brought."""

    def named(self, kind: str, name: str) -> Object | None:
        """By `namespace/name`, or the bare name."""
        namespace, _, bare = name.rpartition("/")
        return self.get(kind, bare, namespace)

    async def until_listed(self) -> None:
        for listed in self._listed.values():
            await listed.wait()

    def remember(self, found: Object) -> None:
        """Takes an answer from the server, unless the watch has overtaken it."""
        kind, key = found["kind"], key_of(found)
        known = self.get(kind, key[1], key[0])
        if known and uid_of(known) == uid_of(found) and _is_older(known, found):
            self._ahead[kind].add(key)
            self._replace(kind, known, found)

    async def read_back(self, found: Object) -> Object | None:
        """The object as the server has it now; None if it is gone."""
        waits = pauses()
        while True:
            try:
                stored = await self._api.read(path_of(found))
            except Refused as refusal:
                if refusal.status == 404:
                    return None
                # A server that has just started refuses everyone until it has read its roles.
                log.warning("cannot read %s: %s", path_of(found), refusal)
                await asyncio.sleep(next(waits))
            else:
                self.remember(stored)
                return stored if uid_of(stored) == uid_of(found) else None

    async def follow(self, kind: str) -> None:
        path, version, waits, complaint = "/".join(_PLACES[kind]), None, pauses(), ""
        while True:
            try:
                version = version or await self._list(kind, path)
                query = {"resourceVersion": version, "allowWatchBookmarks": "true"}
                async with aclosing(self._api.watch(path, self._queries[kind] | query)) as changes:
                    async for change in changes:
                        found = change["object"]
                        if change["type"] == "ERROR":
                            version = None
                            raise Refused(found.get("code", 0), found)
                        version, waits, complaint = version_of(found), pauses(), ""
                        if change["type"] != "BOOKMARK":
                            self._take(kind, found, is_deleted=change["type"] == "DELETED")
            except ApiError as error:
                if error.status == 410:
                    log.info("the watch of %s is too old (410); listing again", _PLACES[kind][1])
                    version = None
                elif str(error) != complaint:
                    log.warning("watching %s: %s", _PLACES[kind][1], complaint := str(error))
            await asyncio.sleep(next(waits))

    async def _list(self, kind: str, path: str) -> str:
        # A list holds every write that was answered before it began.
        self._ahead[kind].clear()
        missing = {key_of(found): found for found in self.all(kind)}
        query = self._queries[kind] | {"limit": _PAGE}
        while True:
            page = await self._api.read(path, query)
            for found in page["items"] or ():
                found |= {"kind": kind, "apiVersion": page["apiVersion"]}
                missing.pop(key_of(found), None)
                self._take(kind, found, is_deleted=False)
            if not dig(page, "metadata", "continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        for found in missing.values():
            self._take(kind, found, is_deleted=True)
        self._listed[kind].set()
        return version_of(page)

    def _take(self, kind: str, found: Object, is_deleted: bool) -> None:
        key = key_of(found)
        known = self.get(kind, key[1], key[0])
        is_same = known is not None and uid_of(known) == uid_of(found)
        if known and is_same and not is_deleted:
            if key in self._ahead[kind] and _is_older(found, known):
                return
            if version_of(found) == version_of(known):
                self._ahead[kind].discard(key)
                return
        self._ahead[kind].discard(key)
        if known and (is_deleted or not is_same):
            self._replace(kind, known, None)
            known = None
        if not is_deleted:
            self._replace(kind, known, found)

    def _replace(self, kind: str, before: Object | None, after: Object | None) -> None:
        if after is not None:
            # These are most of an object's size.
            after["metadata"].pop("managedFields", None)
            if kind == "Node":
                after.get("status", {}).pop("images", None)
            self.put(after)
        elif before is not None:
            self.remove(before)
        for listener in self.listeners:
            listener(kind, before, after)


def _is_older(one: Object, other: Object) -> bool:
    """Versions of one object rise, which kube-scheduler relies on too."""
    return int(version_of(one)) < int(version_of(other))
