"""Requests to the API server. Each ends in an answer, a refusal, or doubt."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from tallyard.errors import TallyardError
from tallyard.kubernetes.bridge.server.credentials import Credentials
from tallyard.kubernetes.bridge.server.json_bodies import decode, encode
from tallyard.kubernetes.cluster import Object, dig

log = logging.getLogger(__name__)

WRITE_SECONDS = 10
"""The server gives a write up after this long."""
_WATCH_SECONDS = 120
_LONGEST_PAUSE_SECONDS = 30
_PROTOBUF = "application/vnd.kubernetes.protobuf"

Body = Object | bytes
"""Bytes are an object in Kubernetes's protobuf form."""


class ApiError(TallyardError):
    status = 0


class Refused(ApiError):
    """The request had no effect."""

    def __init__(self, status: int, answer: Object, retry_after: str = "") -> None:
        super().__init__(str(answer.get("message") or f"status {status}"))
        self.status = status
        self.retry_after = int(retry_after) if retry_after.isdecimal() else 0
        causes = [cause.get("reason") for cause in dig(answer, "details", "causes") or ()]
        self.is_overload = status == 429 and "DisruptionBudget" not in causes


class Unanswered(ApiError):
    """The request may have had its effect, or may yet."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(Unanswered):
    """No connection was made, so nothing was sent."""


def pauses() -> Iterator[float]:
    pause = 0.1
    while True:
        yield pause
        pause = min(2 * pause, 2.0)


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self.server = credentials.server
        self.writable_until = 0.0
        """On the monotonic clock. The Lease moves it on."""
        self.answers: Counter[tuple[str, int]] = Counter()
        """By method and status; status 0 is no answer."""
        self._credentials = credentials
        self._paused_until = 0.0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=credentials.tls, limit=0),
            headers={"User-Agent": "tallyard"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=credentials.proxy,
        )

    async def close(self) -> None:
        await self._session.close()

    async def until_writable(self) -> None:
        while time.monotonic() >= self.writable_until:
            await asyncio.sleep(0.05)

    async def read(self, path: str, query: Mapping[str, str] | None = None) -> Object:
        """Tries until there is an answer. Raises Refused."""
        return await self._insist("GET", path, None, query)

    async def read_protobuf(self, path: str) -> bytes:
        """Raises ApiError."""
        await self._back_off()
        timeout = aiohttp.ClientTimeout(total=WRITE_SECONDS)
        async with self._exchange("GET", path, None, None, timeout, _PROTOBUF) as response:
            return await response.read()

    async def write(self, method: str, path: str, body: Body) -> Object:
        """Repeated only while it has certainly had no effect. Raises Refused or Unanswered."""
        return await self._insist(method, path, body, {"timeout": f"{WRITE_SECONDS}s"})

    async def once(
        self,
        method: str,
        path: str,
        body: Body | None = None,
        query: Mapping[str, str] | None = None,
        seconds: float = 2 * WRITE_SECONDS,
    ) -> Object:
        """Waits for neither the Lease nor a back-off. Raises ApiError."""
        timeout = aiohttp.ClientTimeout(total=seconds)
        async with self._exchange(method, path, body, query, timeout) as response:
            return decode(await response.read())

    async def watch(self, path: str, query: Mapping[str, str]) -> AsyncGenerator[Object]:
        """Ends when the server does. Raises ApiError."""
        await self._back_off()
        query = {**query, "watch": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        timeout = aiohttp.ClientTimeout(connect=WRITE_SECONDS, sock_read=_WATCH_SECONDS + 15)
        async with self._exchange("GET", path, None, query, timeout) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield decode(line)

    async def _insist(
        self, method: str, path: str, body: Body | None, query: Mapping[str, str] | None
    ) -> Object:
        waits, logged_in_again = pauses(), False
        while True:
            await self._back_off()
            if body is not None:
                await self.until_writable()
            try:
                return await self.once(method, path, body, query, 60 if body is None else 15)
            except Refused as refusal:
                if refusal.status == 401 and not logged_in_again:
                    logged_in_again = True
                elif not refusal.is_overload:
                    raise
            except Unanswered as doubt:
                if body is not None and not isinstance(doubt, Unreachable):
                    raise
                await asyncio.sleep(next(waits))

    async def _back_off(self) -> None:
        while (left := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        body: Body | None,
        query: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        accept: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = await self._credentials.headers() | {"Accept": accept}
        if isinstance(body, bytes):
            headers["Content-Type"] = _PROTOBUF
        elif body is not None:
            # Custom resources take no strategic patch.
            patch = "strategic-merge-patch+" if path.startswith("/api/") else "merge-patch+"
            headers["Content-Type"] = f"application/{patch if method == 'PATCH' else ''}json"
        try:
            async with self._session.request(
                method,
                self.server + path,
                params=query,
                data=encode(body) if isinstance(body, dict) else body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                server_hostname=self._credentials.server_name,
            ) as response:
                self.answers[method, response.status] += 1
                if response.status >= 300:
                    raise self._failure(response, await response.read())
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "")
            raise Unreachable(f"the certificate of {self.server} is not trusted: {cause}") from None
        except aiohttp.ClientConnectorError:
            self.answers[method, 0] += 1
            raise Unreachable(f"cannot reach the API server at {self.server}") from None
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            self.answers[method, 0] += 1
            raise Unanswered(f"no answer from {self.server} ({type(error).__name__})") from None

    def _failure(self, response: aiohttp.ClientResponse, content: bytes) -> ApiError:
        try:
            answer = decode(content)
        except msgspec.DecodeError:
            answer = {}
        refusal = Refused(response.status, answer, response.headers.get("Retry-After", ""))
        if refusal.status == 401:
            self._credentials.expire()
        elif refusal.is_overload and self._paused_until <= time.monotonic():
            pause = min(max(refusal.retry_after, 1), _LONGEST_PAUSE_SECONDS)
            log.info("the API server is overloaded (429); pausing for %d s", pause)
            self._paused_until = time.monotonic() + pause
        return Unanswered(str(refusal), refusal.status) if refusal.status >= 500 else refusal
