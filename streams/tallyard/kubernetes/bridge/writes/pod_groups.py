"""Admits Volcano's PodGroups. Its job controller, and Kubeflow's, make no pod until then.

A PodGroup names no scheduler, so the job that owns it is read. Those of other schedulers' jobs
are left to Volcano's queues.
"""

import asyncio
import logging
from collections.abc import Iterator
from typing import Any

from tallyard.kubernetes.bridge.server.api import Api, ApiError
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import RIGHTS, LiveCluster, version_of
from tallyard.kubernetes.cluster import Object, dig, key_of, name_of
from tallyard.kubernetes.pods.gangs import VOLCANO

log = logging.getLogger(__name__)

_GROUPS_THAT_WAIT = ("batch.volcano.sh", "kubeflow.org")
_RETRY_SECONDS = 5


class PodGroups:
    def __init__(self, api: Api, cluster: LiveCluster, scheduler_name: str) -> None:
        self._api, self._cluster, self._scheduler_name = api, cluster, scheduler_name
        self._news: dict[str, None] = {}
        self._has_news = asyncio.Event()
        self._complaint = 0
        cluster.listeners.append(self._notice)

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        if kind == VOLCANO and after and _job_path(after) != _job_path(before):
            self._look_at(name_of(after))

    def _look_at(self, name: str) -> None:
        self._news[name] = None
        self._has_news.set()

    async def run(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            news, self._news = self._news, {}
            for name in news:
                try:
                    await self._admit(self._cluster.named(VOLCANO, name))
                except ApiError as error:
                    asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._look_at, name)
                    if error.status not in (404, 409, self._complaint):
                        self._complaint = error.status
                        hint = f"; {RIGHTS}" if error.status == 403 else ""
                        log.warning("cannot admit PodGroup %s: %s%s", name, error, hint)

    async def _admit(self, group: Object | None) -> None:
        if group is None or (path := _job_path(group)) is None:
            return
        job = await self._api.read(path)
        if self._scheduler_name not in _scheduler_names(job.get("spec")):
            return
        patch = {"metadata": {"resourceVersion": version_of(group)}, "status": {"phase": "Inqueue"}}
        try:
            await self._api.write("PATCH", f"{path_of(group)}/status", patch)
        except ApiError as error:
            if error.status != 404:
                raise
            # Not every release of the CRD has that subresource.
            await self._api.write("PATCH", path_of(group), patch)


def _job_path(group: Object | None) -> str | None:
    """Of the job that waits for this PodGroup to be admitted."""
    if group is None or dig(group, "status", "phase") not in (None, "", "Pending"):
        return None
    for owner in group["metadata"].get("ownerReferences") or ():
        api_group, _, version = owner["apiVersion"].partition("/")
        parts = (version, owner["kind"], owner["name"].replace("-", "").replace(".", ""))
        if api_group in _GROUPS_THAT_WAIT and all(part.isalnum() for part in parts):
            jobs = f"namespaces/{key_of(group)[0]}/{owner['kind'].lower()}s"
            return f"/apis/{owner['apiVersion']}/{jobs}/{owner['name']}"
    return None


def _scheduler_names(spec: Any) -> Iterator[Any]:
    """The job's own, and those of its pod templates, wherever its kind keeps them."""
    if isinstance(spec, dict):
        yield spec.get("schedulerName")
        spec = list(spec.values())
    for part in spec if isinstance(spec, list) else ():
        yield from _scheduler_names(part)
