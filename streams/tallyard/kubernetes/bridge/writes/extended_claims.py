"""Makes the ResourceClaim through which DRA serves a pod's extended resources.

The pod's status names the claim before it is made, so that any later bridge finds it. The pod owns
it, so it goes with the pod; until then it serves every attempt.
"""

from tallyard.client import StepFailed
from tallyard.kubernetes.bridge.server.api import Api, ApiError
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, uid_of, version_of
from tallyard.kubernetes.cluster import Object, dig, key_of
from tallyard.kubernetes.devices.extended import ExtendedClaim

_STATUS = "extendedResourceClaimStatus"
_TRIES = 4


def extended_claim_of(pod: Object) -> str | None:
    name = dig(pod, "status", _STATUS, "resourceClaimName")
    return f"{key_of(pod)[0]}/{name}" if name else None


class ExtendedClaims:
    def __init__(self, api: Api, cluster: LiveCluster) -> None:
        self._api, self._cluster = api, cluster

    async def make(self, pod: Object, wanted: ExtendedClaim) -> bool:
        """Whether the watch has shown the claim yet. Raises StepFailed."""
        await self._set_status(pod, wanted.status)
        claim = wanted.resource_claim
        if found := self._cluster.get("ResourceClaim", *reversed(key_of(claim))):
            if not _is_owned(found, pod):
                raise StepFailed(f"ResourceClaim {key_of(claim)[1]} was made for another pod")
            return True
        try:
            await self._api.write("POST", path_of(claim).rpartition("/")[0], claim)
        except ApiError as error:
            if error.status != 409:
                raise StepFailed(f"making ResourceClaim {key_of(claim)[1]}: {error}") from None
        return False

    async def _set_status(self, pod: Object, status: Object) -> None:
        current: Object | None = pod
        for _ in range(_TRIES):
            if current is None or dig(current, "status", _STATUS) == status:
                return
            patch = {
                "metadata": {"resourceVersion": version_of(current)},
                "status": {_STATUS: status},
            }
            try:
                current = await self._api.write("PATCH", f"{path_of(pod)}/status", patch)
                self._cluster.remember(current)
                cause = "the API server drops it, as its feature DRAExtendedResource is off"
            except ApiError as error:
                current, cause = await self._cluster.read_back(pod), str(error)
        raise StepFailed(f"writing the pod's {_STATUS}: {cause}")


def _is_owned(claim: Object, pod: Object) -> bool:
    return any(each["uid"] == uid_of(pod) for each in claim["metadata"].get("ownerReferences", ()))
