"""Gives a pod's unbound volume claims their volumes, or asks their provisioners to.

Nothing is taken back when an attempt fails. As with kube-scheduler, the claim keeps its volume or
its node, and the next attempt goes there.
"""

import asyncio

from tallyard.client import StepFailed
from tallyard.kubernetes.bridge.server.api import Api, ApiError, Refused, Unanswered, pauses
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, version_of
from tallyard.kubernetes.cluster import Object
from tallyard.kubernetes.pod_view import MustWait, Pod
from tallyard.kubernetes.storage.binding import choose_volumes
from tallyard.kubernetes.storage.views import SELECTED_NODE, Volume, VolumeClaim
from tallyard.kubernetes.storage.volumes import volumes_of
from tallyard.kubernetes.views import view
from tallyard.model.events import NodeUp

_MOST_FAILURES = 8

_Write = tuple[Object, Object]
"""An object and its patch."""


class VolumeBinder:
    def __init__(self, api: Api, cluster: LiveCluster) -> None:
        self._api, self._cluster = api, cluster
        self._choosing = asyncio.Lock()
        """Pods that chose at once would all take the smallest volume."""

    async def bind(self, found: Object, node: NodeUp, selected: set[str]) -> str | None:
        """Returns what the pod still waits for. Raises StepFailed.

        `selected` keeps, over an attempt's calls, the claims whose provisioners have been asked.
        """
        pod, waits, failures = view(found, Pod, "Pod"), pauses(), 0
        while self._next_write(pod, node, selected):
            async with self._choosing:
                if (write := self._next_write(pod, node, selected)) is None:
                    break
                target, patch = write
                patch["metadata"]["resourceVersion"] = version_of(target)
                try:
                    self._cluster.remember(await self._api.write("PATCH", path_of(target), patch))
                except ApiError as error:
                    failures += 1
                    is_final = isinstance(error, Refused) and error.status not in (404, 409)
                    if is_final or failures == _MOST_FAILURES:
                        name = target["metadata"]["name"]
                        raise StepFailed(f"writing {target['kind']} {name}: {error}") from None
                    if isinstance(error, Unanswered):
                        await asyncio.sleep(next(waits))
                    await self._cluster.read_back(target)
        names = [claim.metadata.name for claim in self._unbound(pod)]
        return f"the volume of PersistentVolumeClaim {names[0]}" if names else None

    def _unbound(self, pod: Pod) -> list[VolumeClaim]:
        try:
            return volumes_of(pod, self._cluster).unbound
        except (MustWait, ValueError) as reason:
            raise StepFailed(str(reason)) from None

    def _next_write(self, pod: Pod, node: NodeUp, selected: set[str]) -> _Write | None:
        choice = choose_volumes(self._unbound(pod), node.node, node.labels, self._cluster)
        if choice is None:
            raise StepFailed(f"node {node.node} no longer has a volume for each of its claims")
        for claim, volume in choice:
            name = claim.metadata.name
            if volume is not None:
                if volume.spec.claim_ref is None or not volume.spec.claim_ref.uid:
                    return self._reserving(volume, claim)
            elif SELECTED_NODE in claim.metadata.annotations:
                selected.add(name)
            elif name in selected:
                raise StepFailed(f"the provisioner of PersistentVolumeClaim {name} gave up")
            else:
                found = self._cluster.get("PersistentVolumeClaim", name, claim.namespace) or {}
                return found, {"metadata": {"annotations": {SELECTED_NODE: node.node}}}
        return None

    def _reserving(self, volume: Volume, claim: VolumeClaim) -> _Write:
        named = {
            "namespace": claim.namespace,
            "name": claim.metadata.name,
            "uid": claim.metadata.uid,
        }
        reference = named | {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        # With this, the controller frees the volume if the claim gets another, or goes.
        chosen = {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}
        patch = {
            "metadata": {} if volume.spec.claim_ref else chosen,
            "spec": {"claimRef": reference},
        }
        return self._cluster.get("PersistentVolume", volume.metadata.name) or {}, patch
