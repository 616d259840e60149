"""What a pod's owner sees: its PodScheduled condition, and Events."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from tallyard.kubernetes.bridge.server.api import Api, ApiError, Refused, Unanswered
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import (
    LiveCluster,
    node_of,
    uid_of,
    version_of,
)
from tallyard.kubernetes.cluster import Object, dig, key_of, name_of

log = logging.getLogger(__name__)

_EVENTS_KEPT = 20_000
_MESSAGE_LENGTH = 1024
_PAUSES = (0.25, 0.5, 1, 2, 4, 8)
"""Together longer than the server lets an earlier write live."""

_Verdict = tuple[str, str, str, str]
"""The pod's uid, the reason, the message and the nominated node."""


def scheduling_condition(pod: Object) -> Object | None:
    conditions = dig(pod, "status", "conditions") or ()
    return next((each for each in conditions if each["type"] == "PodScheduled"), None)


class Reports:
    """Queued, so that a crowd of waiting pods holds up no binding."""

    def __init__(
        self, api: Api, cluster: LiveCluster, component: str, is_placed: Callable[[str], bool]
    ) -> None:
        self._api, self._cluster, self._component = api, cluster, component
        self._is_placed = is_placed
        self._verdicts: dict[str, _Verdict] = {}
        self._turns: deque[str] = deque()
        self._events: deque[Object] = deque(maxlen=_EVENTS_KEPT)
        self._filled = asyncio.Event()
        self._complaint = 0

    def unschedulable(self, name: str, uid: str, message: str, nominated: str = "") -> None:
        self._queue(name, (uid, "Unschedulable", message, nominated))

    def failed(self, pod: Object, message: str) -> None:
        self._queue(name_of(pod), (uid_of(pod), "SchedulerError", message, ""))

    def event(self, pod: Object, reason: str, message: str, is_warning: bool = True) -> None:
        (namespace, name), now = key_of(pod), timestamp()
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name}
        title = f"{name[:230].rstrip('.-')}.{time.time_ns():x}"
        self._events.append(
            {
                "metadata": {"namespace": namespace, "name": title},
                "involvedObject": about | {"uid": uid_of(pod)},
                "type": "Warning" if is_warning else "Normal",
                "reason": reason,
                "message": message[:_MESSAGE_LENGTH],
                "source": {"component": self._component},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )
        self._filled.set()

    async def write_condition(
        self, pod: Object, reason: str, message: str, nominated: str = ""
    ) -> Object | None:
        """Returns the pod as it is afterwards. If that is not bound, no earlier Binding can land,
        since each names a version of the pod from before this write."""
        current: Object | None = pod
        for pause in _PAUSES:
            if current is None or node_of(current):
                break
            was = scheduling_condition(current) or {}
            condition = {"type": "PodScheduled", "status": "False", "reason": reason}
            condition |= {"message": message, "lastProbeTime": timestamp()}
            condition["lastTransitionTime"] = was.get("lastTransitionTime") or timestamp()
            patch = {"metadata": {"resourceVersion": version_of(current)}}
            try:
                status = {
                    "status": {"conditions": [condition], "nominatedNodeName": nominated or None}
                }
                current = await self._api.write("PATCH", f"{path_of(pod)}/status", patch | status)
            except ApiError as error:
                if isinstance(error, Unanswered):
                    await asyncio.sleep(pause)
                current = await self._cluster.read_back(pod)
                if isinstance(error, Refused) and error.status not in (404, 409):
                    log.warning("cannot set the condition of pod %s: %s", name_of(pod), error)
                    break
            else:
                self._cluster.remember(current)
                break
        if current is not None and not node_of(current):
            self.event(pod, "FailedScheduling", message)
        return current

    async def mark_preempted(self, pod: Object, message: str) -> None:
        """The eviction has set this condition already, but names neither the cause nor us."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
        }
        condition |= {"message": f"{self._component}: {message}", "lastTransitionTime": timestamp()}
        patch = {"metadata": {"uid": uid_of(pod)}, "status": {"conditions": [condition]}}
        with suppress(ApiError):
            await self._api.write("PATCH", f"{path_of(pod)}/status", patch)

    async def work(self) -> None:
        """Run it as many times as reports may be under way."""
        while await self._filled.wait():
            if self._turns:
                await self._tell(self._turns.popleft())
                await asyncio.sleep(0)
            elif self._events:
                await self._post(self._events.popleft())
            else:
                self._filled.clear()

    def _queue(self, name: str, verdict: _Verdict) -> None:
        if name not in self._verdicts:
            self._turns.append(name)
        self._verdicts[name] = verdict
        self._filled.set()

    async def _tell(self, name: str) -> None:
        uid, reason, message, nominated = self._verdicts.pop(name)
        pod = self._cluster.named("Pod", name)
        if pod is None or uid_of(pod) != uid or pod["spec"].get("schedulingGates"):
            return
        is_stale = reason == "Unschedulable" and self._is_placed(name)
        was = (
            dig(scheduling_condition(pod), "message"),
            dig(pod, "status", "nominatedNodeName") or "",
        )
        if not is_stale and was != (message, nominated):
            await self.write_condition(pod, reason, message, nominated)

    async def _post(self, event: Object) -> None:
        path = f"/api/v1/namespaces/{event['metadata']['namespace']}/events"
        for pause in _PAUSES[:3]:
            try:
                await self._api.write("POST", path, event)
            except Unanswered:
                await asyncio.sleep(pause)
                continue
            except Refused as refusal:
                if refusal.status not in (409, self._complaint):
                    self._complaint = refusal.status
                    log.warning("cannot write Events: %s", refusal)
            return


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
