"""The cluster's objects, kept current by list and watch, and by the answers to our own writes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress

from tallyard.errors import TallyardError
from tallyard.kubernetes.bridge.server.api import Api, ApiError, Refused, pauses
from tallyard.kubernetes.bridge.server.kinds import DRA, KINDS, path_of
from tallyard.kubernetes.cluster import Cluster, Key, Object, dig, key_of

log = logging.getLogger(__name__)

Listener = Callable[[str, Object | None, Object | None], None]
"""Given the kind, the object before and the object after."""
Queries = dict[str, dict[str, str]]
"""The kinds to follow, each with its selectors."""

_PAGE = "500"
_RECHECK_SECONDS = 30
"""How often a kind that is not served is asked for again."""
RIGHTS = "deploy/kubernetes/bridge.yaml has the rights needed"


def uid_of(found: Object) -> str:
    return str(found["metadata"]["uid"])


def version_of(found: Object) -> str:
    return str(found["metadata"]["resourceVersion"])


def node_of(pod: Object | None) -> str:
    return str(pod["spec"].get("nodeName", "")) if pod else ""


async def served_kinds(api: Api, node_selector: str) -> Queries:
    """Tries each kind once, so that a wrong address or a missing right ends in one line."""
    queries: Queries = {kind: {} for kind in KINDS}
    queries["Pod"] = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    queries["Node"] = {"labelSelector": node_selector}
    for kind, place in KINDS.items():
        plural = place.plural
        try:
            if not place.is_optional:
                await api.once("GET", place.paths()[0], query=queries[kind] | {"limit": "1"})
        except Refused as refusal:
            if refusal.status == 404 and place.group == DRA:
                log.warning("the cluster does not serve %s in resource.k8s.io/v1", plural)
                del queries[kind]
            elif not refusal.is_overload:
                hint = {
                    400: "check --node-selector",
                    403: RIGHTS,
                }.get(refusal.status, "check the server and the user of the kubeconfig")
                raise TallyardError(f"{api.server}: listing {plural}: {refusal}; {hint}") from None
    return queries


class LiveCluster(Cluster):
    def __init__(self, api: Api, queries: Queries) -> None:
        super().__init__()
        self.listeners: list[Listener] = []
        self.on_served: list[Callable[[], None]] = []
        """Called when a kind has begun or ceased to be served."""
        self._api, self._queries = api, queries
        self._listed = {kind: asyncio.Event() for kind in queries}
        self._ahead: dict[str, set[Key]] = {kind: set() for kind in queries}
        """Objects of which we have seen a later version than the watch has brought."""
        self._asked = {kind: asyncio.Event() for kind in queries}
        self._askers: dict[str, list[Callable[[], None]]] = {kind: [] for kind in queries}

    def ask_again(self, kind: str, then: Callable[[], None]) -> None:
        """Looks at once for a kind that was not served. Calls `then` when that is settled."""
        self._askers[kind].append(then)
        self._asked[kind].set()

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

    async def succeeded_pods(self, namespace: str, label_selector: str) -> list[Object]:
        """The first page of them. They are not followed."""
        query = {"fieldSelector": "status.phase=Succeeded", "labelSelector": label_selector}
        try:
            path = f"/api/v1/namespaces/{namespace}/pods"
            return (await self._api.read(path, query | {"limit": _PAGE}))["items"] or []
        except Refused as refusal:
            log.warning("cannot list the pods of namespace %s: %s", namespace, refusal)
            return []

    async def follow(self, kind: str) -> None:
        path, version, waits, complaint = "", None, pauses(), ""
        plural = KINDS[kind].plural
        while True:
            try:
                if version is None:
                    path, version = await self._find(kind)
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
                    log.info("the watch of %s is too old (410); listing again", plural)
                    version = None
                elif error.status == 404 and KINDS[kind].is_optional:
                    version = None
                elif str(error) != complaint:
                    log.warning("watching %s: %s", plural, complaint := str(error))
            await asyncio.sleep(next(waits))

    async def _find(self, kind: str) -> tuple[str, str]:
        """Lists the kind, and returns its path and version. Waits while it is not served."""
        place, has_warned = KINDS[kind], False
        while True:
            self._asked[kind].clear()
            askers = len(self._askers[kind])
            for path in place.paths():
                try:
                    version = await self._list(kind, path)
                except Refused as refusal:
                    if not place.is_optional or refusal.status not in (403, 404):
                        raise
                    status = refusal.status
                else:
                    self._settle(kind, len(self._askers[kind]), is_missing=False)
                    return path, version
            if status == 403 and not has_warned:
                log.warning("may not list %s.%s; %s", place.plural, place.group, RIGHTS)
                has_warned = True
            self._settle(kind, askers, is_missing=status == 404)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._asked[kind].wait()

    def _settle(self, kind: str, askers: int, is_missing: bool) -> None:
        self._listed[kind].set()
        if is_missing != (kind in self.unserved):
            self.unserved ^= {kind}
            for found in self.all(kind) if is_missing else ():
                self._take(kind, found, is_deleted=True)
            for listener in self.on_served:
                listener()
        answered, self._askers[kind] = self._askers[kind][:askers], self._askers[kind][askers:]
        for then in answered:
            then()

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
        return version_of(page)

    def _take(self, kind: str, found: Object, is_deleted: bool) -> None:
        found["kind"] = kind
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
