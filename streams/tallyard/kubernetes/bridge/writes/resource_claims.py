"""Writes to ResourceClaims, and the guard that keeps a device from being given twice.

The API server does not check that. The ledger alone cannot either: it frees the devices of a
prebind that has timed out while they may still be allocated, or about to be.
Every write names the version that it read, so it can land only until the claim next changes.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from tallyard.client import StepFailed
from tallyard.kubernetes.bridge.server.api import Api, ApiError, Body, Refused, Unanswered, pauses
from tallyard.kubernetes.bridge.server.kinds import path_of
from tallyard.kubernetes.bridge.server.live_cluster import LiveCluster, uid_of
from tallyard.kubernetes.bridge.server.protobuf import with_lists_of
from tallyard.kubernetes.bridge.writes.reports import timestamp
from tallyard.kubernetes.cluster import Object, dig, name_of
from tallyard.kubernetes.devices.claims import allocation_event, allocation_status
from tallyard.kubernetes.views import Untranslatable
from tallyard.ledger.inventory import Inventory
from tallyard.model.structured import Allocation

FINALIZER = "resource.kubernetes.io/delete-protection"
_MOST_WRITES = 8
_WAITS_FOR_A_DEVICE = 40
"""Of 50 ms each: its last holder is usually being unreserved at that moment."""

_Write = tuple[str, Object]
"""The subresource, and the whole claim."""


def reservations(claim: Object | None) -> list[Object]:
    return dig(claim, "status", "reservedFor") or []


def is_reserved_for(claim: Object | None, uid: str) -> bool:
    return any(user["uid"] == uid for user in reservations(claim))


def same_devices(allocation: Allocation, claim: Object) -> bool:
    return allocation.picks() == {(each["request"], _device_of(each)) for each in _results(claim)}


def unmet_condition(claim: Object | None) -> str | None:
    """A binding condition that a driver has yet to report. Raises StepFailed if it has failed."""
    unmet = None
    for result in (each for each in _results(claim) if each.get("bindingConditions")):
        true = {
            condition["type"]: condition
            for status in dig(claim, "status", "devices") or ()
            if _device_of(status) == _device_of(result)
            and status.get("shareID") in (None, result.get("shareID"))
            for condition in status.get("conditions") or ()
            if condition["status"] == "True"
        }
        device = "/".join(_device_of(result))
        for name in result.get("bindingFailureConditions") or ():
            if name in true:
                raise StepFailed(f"device {device} reports {name}: {true[name].get('message')}")
        for name in result["bindingConditions"]:
            if name not in true:
                unmet = unmet or f"device {device} to report {name}"
    return unmet


def undoing(claim: Object | None, uid: str, even_unreserved: bool) -> _Write | None:
    """The next write that takes back what was done for this pod.

    As in Kubernetes, only a claim with the finalizer loses its allocation with its last pod.
    """
    if claim is None:
        return None
    others = [user for user in reservations(claim) if user["uid"] != uid]
    is_protected, is_reserved = _is_protected(claim), is_reserved_for(claim, uid)
    if not dig(claim, "status", "allocation"):
        kept = [each for each in _finalizers(claim) if each != FINALIZER]
        return _with_finalizers(claim, kept) if is_protected else None
    if is_protected and not others and (is_reserved or even_unreserved):
        return "/status", claim | {"status": {}}
    return _with_status(claim, reservedFor=others) if is_reserved else None


class ResourceClaims:
    def __init__(self, api: Api, cluster: LiveCluster, inventory: Inventory) -> None:
        self._api, self._cluster = api, cluster
        self._in_cluster = inventory.unused_twin()
        self._allocations: dict[str, list[Allocation]] = {}
        """By claim, the one that it has and those of writes that may yet land."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        cluster.listeners.append(self._notice)

    def _notice(self, kind: str, before: Object | None, after: Object | None) -> None:
        if kind == "ResourceClaim":
            for allocation in self._allocations.pop(name_of(after or before or {}), ()):
                self._in_cluster.stop_using(allocation)
            if after and _results(after):
                with suppress(Untranslatable):
                    self._count(allocation_event(after).allocation)

    def _count(self, allocation: Allocation) -> None:
        self._allocations.setdefault(allocation.name, []).append(allocation)
        self._in_cluster.use(allocation)

    async def reserve(self, pod: Object, allocation: Allocation) -> None:
        """The finalizer, then the allocation and reservedFor. Raises StepFailed."""
        for _ in range(_WAITS_FOR_A_DEVICE):
            if self._rival(allocation) is None:
                break
            await asyncio.sleep(0.05)
        await self._converge(allocation.name, lambda claim: self._doing(claim, pod, allocation))

    async def unreserve(self, name: str, uid: str, even_unreserved: bool = False) -> None:
        """The pod must be known not to be bound. Raises StepFailed."""
        await self._converge(name, lambda claim: undoing(claim, uid, even_unreserved))

    async def unprotect(self, name: str) -> None:
        """Removes the finalizer, unless there is an allocation. Raises StepFailed."""
        await self.unreserve(name, uid="")

    def _rival(self, allocation: Allocation) -> str | None:
        after = self._in_cluster.without([])
        after.use(allocation)
        if (device := after.overused(allocation)) is None:
            return None
        other = next((name for name in after.holders[device] if name != allocation.name), None)
        cause = f"is allocated to ResourceClaim {other}" if other else "overlaps an allocated one"
        return f"device {'/'.join(device)} {cause}"

    def _doing(self, claim: Object | None, pod: Object, allocation: Allocation) -> _Write | None:
        name, uid = allocation.name, uid_of(pod)
        if claim is None or dig(claim, "metadata", "deletionTimestamp"):
            raise StepFailed(f"ResourceClaim {name} is gone, or being deleted")
        if rival := self._rival(allocation):
            raise StepFailed(rival)
        user = {"resource": "pods", "name": pod["metadata"]["name"], "uid": uid}
        if dig(claim, "status", "allocation"):
            if same_devices(allocation, claim):
                joined = _with_status(claim, reservedFor=[*reservations(claim), user])
                return None if is_reserved_for(claim, uid) else joined
            if (write := undoing(claim, uid, even_unreserved=True)) is None:
                raise StepFailed(f"ResourceClaim {name} has been given other devices meanwhile")
            return write
        if not _is_protected(claim):
            return _with_finalizers(claim, [*_finalizers(claim), FINALIZER])
        self._count(allocation)
        given = allocation_status(allocation, claim, self._cluster)
        if any("bindingConditions" in each for each in given["devices"].get("results", ())):
            given["allocationTimestamp"] = timestamp()
        return _with_status(claim, allocation=given, reservedFor=[user])

    async def _converge(self, name: str, plan: Callable[[Object | None], _Write | None]) -> None:
        waits, cause = pauses(), "it does not keep what is written"
        async with self._locks.setdefault(name, asyncio.Lock()):
            exists = True
            for _ in range(_MOST_WRITES):
                before = self._cluster.named("ResourceClaim", name) if exists else None
                if (write := plan(before)) is None:
                    return
                subresource, claim = write
                try:
                    body: Body = claim
                    if _passes_opaque_data_on(before, write):
                        body = with_lists_of(await self._api.read_protobuf(path_of(claim)), claim)
                    stored = await self._api.write("PUT", path_of(claim) + subresource, body)
                    self._cluster.remember(stored)
                except ApiError as error:
                    cause = str(error)
                    if isinstance(error, Unanswered):
                        await asyncio.sleep(next(waits))
                    exists = await self._cluster.read_back(claim) is not None
                    if isinstance(error, Refused) and error.status not in (404, 409):
                        break
        raise StepFailed(f"writing ResourceClaim {name}: {cause}")


def _results(claim: Object | None) -> list[Object]:
    return dig(claim, "status", "allocation", "devices", "results") or []


def _device_of(result: Object) -> tuple[str, str, str]:
    return result["driver"], result["pool"], result["device"]


def _passes_opaque_data_on(before: Object | None, write: _Write) -> bool:
    """The server takes only the status from a write of the status, and all else from others."""
    subresource, claim = write
    if not subresource:
        return bool(dig(claim, "spec", "devices", "config"))
    if not (dig(before, "status", "allocation") and dig(claim, "status", "allocation")):
        return False
    status = claim["status"]
    return bool(status.get("devices") or dig(status, "allocation", "devices", "config"))


def _finalizers(claim: Object) -> list[str]:
    return claim["metadata"].get("finalizers") or []


def _is_protected(claim: Object) -> bool:
    return FINALIZER in _finalizers(claim)


def _with_finalizers(claim: Object, finalizers: list[str]) -> _Write:
    return "", claim | {"metadata": claim["metadata"] | {"finalizers": finalizers}}


def _with_status(claim: Object, **fields: object) -> _Write:
    return "/status", claim | {"status": claim.get("status", {}) | fields}
