"""One bridge is active, by a Lease. No clock of another machine is trusted."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b

from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection
from tallyard.kubernetes.bridge.server.api import Api, ApiError, Refused
from tallyard.kubernetes.cluster import Object, dig
from tallyard.model.values import excerpt

log = logging.getLogger(__name__)

_TRUSTED_PART = 2 / 3
"""Of a renewal's duration. The rest is for writes that are under way, and for clock drift."""


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, seconds: int) -> None:
        self._api, self._name, self._seconds = api, name, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._title = f"Lease {namespace}/{name}"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._pause = min(seconds / 5, 2)
        self._has_read = False

    async def acquire(self, on_standby: Callable[[], None] = lambda: None) -> None:
        """Raises TallyardError if the Lease is out of this user's reach from the start."""
        seen, since, announced = None, 0.0, None
        while True:
            try:
                found = await self._read()
                if (version := dig(found, "metadata", "resourceVersion")) != seen:
                    seen, since = version, time.monotonic()
                holder = dig(found, "spec", "holderIdentity")
                expiry = since + (dig(found, "spec", "leaseDurationSeconds") or self._seconds)
                if not holder or holder == self._identity or time.monotonic() > expiry:
                    await self._write(found, self._identity)
                    self._has_read = True
                    log.info("holding %s", self._title)
                    return
                self._has_read = True
                if holder != announced:
                    self._stand_by(announced := holder)
                    on_standby()
            except ApiError as error:
                if error.status in (403, 404, 422) and not self._has_read:
                    raise TallyardError(f"{self._title}: {error}; see --lease-namespace") from None
            await asyncio.sleep(self._pause)

    async def keep(self) -> None:
        """While renewals fail, nothing is written. Raises LeaseLost once another has had it."""
        failing = False
        while True:
            await asyncio.sleep(self._pause)
            try:
                found = await self._read()
                if dig(found, "spec", "holderIdentity") != self._identity:
                    self._api.writable_until = 0
                    raise LeaseLost(f"lost {self._title}")
                await self._write(found, self._identity)
                failing = False
            except ApiError as error:
                if not failing:
                    log.warning("cannot renew %s: %s", self._title, error)
                failing = True

    async def give_up(self) -> None:
        """So that a standby need not wait for it to expire."""
        with suppress(TallyardError):
            found = await self._read()
            if dig(found, "spec", "holderIdentity") == self._identity:
                await self._write(found, "")

    async def _read(self) -> Object | None:
        try:
            return await self._ask("GET", f"{self._leases}/{self._name}")
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    async def _write(self, found: Object | None, holder: str) -> None:
        began, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(dig(found, "spec") or {})
        if holder and spec.get("holderIdentity") != holder:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        if found is None:
            await self._ask("POST", self._leases, {"metadata": {"name": self._name}, "spec": spec})
        else:
            await self._ask("PUT", f"{self._leases}/{self._name}", found | {"spec": spec})
        self._trust_until(began + _TRUSTED_PART * self._seconds if holder else 0)

    def _trust_until(self, moment: float) -> None:
        self._api.writable_until = moment

    def _stand_by(self, holder: str) -> None:
        log.info("standing by: %s holds %s", excerpt(holder), self._title)

    async def _ask(self, method: str, path: str, body: Object | None = None) -> Object:
        return await self._api.once(method, path, body, seconds=max(self._seconds / 3, 3))


class PoolLease(Lease):
    """Keeps bridges of two scheduler names out of one pool, where each would undo the other's work.

    Its holder is the name, so a standby that has won that name's Lease need not wait again.
    """

    def __init__(
        self, api: Api, namespace: str, seconds: int, kafka: Connection, pool: str, holder: str
    ) -> None:
        place = repr((sorted(kafka.brokers.split(",")), kafka.prefix, pool))
        digest = blake2b(place.encode(), digest_size=8).hexdigest()
        super().__init__(api, namespace, f"tallyard.pool-{digest}", seconds)
        self._identity, self._pool = holder, pool

    def _trust_until(self, moment: float) -> None:
        """Only the Lease of the scheduler name allows writes."""

    def _stand_by(self, holder: str) -> None:
        log.warning(
            "standing by: pool %s serves pods of %s; give each scheduler name a --pool of its own",
            excerpt(self._pool), excerpt(holder),
        )  # fmt: skip
