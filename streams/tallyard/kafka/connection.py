"""Where the brokers are, how to log in, and what the topics are called."""

import asyncio
import logging
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from tallyard.cancelling import uninterrupted
from tallyard.errors import TallyardError
from tallyard.model.values import excerpt

DEFAULT_BROKERS = "127.0.0.1:9092"
DEFAULT_PREFIX = "tallyard"
SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
FROM = "from."
"""Begins the kind of a sender's topic. Its name follows."""
_LONGEST_TOPIC = 249
_RETRIES = 8
_Result = TypeVar("_Result")
CONNECT_SECONDS = 15
STALL_SECONDS = 60
"""How long a request may go unanswered, retries included; aiokafka itself retries for ever."""

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?", re.ASCII)
_PREFIX = re.compile(r"[\w.-]{1,200}", re.ASCII)

# Failures are raised as one line; without a handler Python would print aiokafka's as well.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class KafkaUnavailable(TallyardError):
    """The brokers did not answer. Trying again later may work."""


class AccessDenied(TallyardError):
    """An ACL forbids the request."""


@dataclass(frozen=True)
class Connection:
    """Settings only: nothing is opened until a client needs it."""

    brokers: str = DEFAULT_BROKERS
    prefix: str = DEFAULT_PREFIX
    tls: bool = False
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sasl_mechanism: str = "SCRAM-SHA-512"
    sasl_user: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    sasl_password_file: Path | None = None
    schema_registry: str | None = field(default=None, repr=False)
    sender: str | None = None
    """Send on this sender's topic. A login that may write only one such topic need not say."""

    def __post_init__(self) -> None:
        self.addresses()
        if not _PREFIX.fullmatch(self.prefix):
            raise TallyardError(
                f"--prefix: {excerpt(self.prefix)} cannot name topics; "
                "use 1 to 200 letters, digits, dots, dashes or underscores"
            )
        if self.sender is not None:
            self.sender_topic(self.sender)
        if self.sasl_mechanism.upper() not in SASL_MECHANISMS:
            raise TallyardError(f"--sasl-mechanism: give one of {', '.join(SASL_MECHANISMS)}")
        if self.key_file and not self.cert_file:
            raise TallyardError("--key-file: give --cert-file as well")
        if self.sasl_password_file and not self.sasl_user:
            raise TallyardError("--sasl-password-file: give --sasl-user as well")

    @classmethod
    def from_environment(cls, **given: Any) -> Self:
        """Each field that is not given comes from `TALLYARD_<FIELD>`, if that is set."""
        found: dict[str, Any] = {}
        for name in cls.__dataclass_fields__:
            if text := os.environ.get(f"TALLYARD_{name.upper()}"):
                found[name] = Path(text) if name.endswith("_file") else text
        found["tls"] = found.get("tls", "0").lower() not in ("0", "false", "no", "off")
        return cls(**found | {name: value for name, value in given.items() if value is not None})

    def topic(self, kind: str) -> str:
        return f"{self.prefix}.{kind}"

    def sender_topic(self, name: str) -> str:
        topic = self.topic(FROM + name)
        if not _PREFIX.fullmatch(name) or len(topic) > _LONGEST_TOPIC:
            raise TallyardError(
                f"sender {excerpt(name)} cannot name a topic; use letters, digits, dots, dashes "
                f"or underscores, and at most {min(200, _LONGEST_TOPIC - len(self.topic(FROM)))}"
            )
        return topic

    @property
    def group(self) -> str:
        return f"{self.prefix}.workers"

    def addresses(self) -> list[tuple[str, int]]:
        found = []
        for part in self.brokers.split(","):
            match = _ADDRESS.fullmatch(part.strip())
            if match is None or not 0 < int(match[2] or 9092) < 65536:
                # The text is not echoed: a URL pasted here may hold a password.
                raise TallyardError("--brokers: write HOST:PORT, or several with commas between")
            found.append((match[1], int(match[2] or 9092)))
        return found

    def client_settings(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        servers = [f"{host}:{port}" for host, port in self.addresses()]
        return {"bootstrap_servers": servers, "client_id": "tallyard", **self._security}

    @cached_property
    def _security(self) -> dict[str, Any]:
        encrypted = bool(self.tls or self.ca_file or self.cert_file)
        protocol = "SSL" if encrypted else "PLAINTEXT"
        settings: dict[str, Any] = {"ssl_context": self._tls_context() if encrypted else None}
        if not self.sasl_user:
            return settings | {"security_protocol": protocol}
        return settings | {
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": self.sasl_mechanism.upper(),
            "sasl_plain_username": self.sasl_user,
            "sasl_plain_password": self._password(),
        }

    def _tls_context(self) -> ssl.SSLContext:
        with _reading("--ca-file", self.ca_file):
            context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            with _reading("--cert-file and --key-file", self.cert_file):
                # Without a password, OpenSSL would prompt for an encrypted key's, and hang.
                password = os.environ.get("TALLYARD_KEY_PASSWORD", "")
                context.load_cert_chain(self.cert_file, self.key_file, password)
        return context

    def _password(self) -> str:
        from tallyard.formats.text import read_text

        password = self.sasl_password
        if self.sasl_password_file:
            password = read_text(str(self.sasl_password_file)).strip("\r\n")
        if not password:
            raise TallyardError(
                "--sasl-user needs a password: set TALLYARD_SASL_PASSWORD, "
                "or give --sasl-password-file"
            )
        return password

    @asynccontextmanager
    async def started(self, client: Any) -> AsyncIterator[Any]:
        """Starts an aiokafka consumer or admin client, explains its errors, and stops it."""
        try:
            await self.start(client)
            with self.explained():
                yield client
        finally:
            await close_client(client)

    async def start(self, client: Any) -> None:
        from aiokafka.errors import KafkaConnectionError

        with self.explained():
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await client.start()
            except KafkaConnectionError:
                raise await self._why_unreachable() from None

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns aiokafka's errors into one line each."""
        from aiokafka.errors import KafkaError, KafkaTimeoutError

        try:
            yield
        except (TimeoutError, KafkaTimeoutError):
            raise KafkaUnavailable(f"Kafka at {self.brokers} did not answer in time") from None
        except KafkaError as error:
            if "Authorization" in type(error).__name__:
                raise AccessDenied(
                    f"Kafka at {self.brokers} denied access ({error}); "
                    "docs/security.md lists the rights that each command needs"
                ) from None
            kind = KafkaUnavailable if error.retriable else TallyardError
            raise kind(f"Kafka at {self.brokers}: {error}") from error

    async def _why_unreachable(self) -> TallyardError:
        """aiokafka only logs why it could not bootstrap, so connect once more to find out."""
        from aiokafka.conn import create_conn
        from aiokafka.errors import KafkaError

        host, port = self.addresses()[0]
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                (await create_conn(host.strip("[]"), port, **self._security)).close()
        except ssl.SSLCertVerificationError as error:
            return TallyardError(
                f"the certificate of Kafka at {self.brokers} is not trusted "
                f"({error.verify_message}); check --ca-file and the host's name"
            )
        except (OSError, KafkaError) as error:
            if "Authentication" in type(error).__name__ or "Sasl" in type(error).__name__:
                return TallyardError(
                    f"Kafka at {self.brokers} refused the login of {self.sasl_user!r} "
                    f"({type(error).__name__}); check the password and --sasl-mechanism"
                )
            if isinstance(error, OSError) and not isinstance(error, _HUNG_UP):
                return KafkaUnavailable(
                    f"cannot reach Kafka at {self.brokers}; "
                    "start one with `tallyard broker`, or give --brokers"
                )
        return KafkaUnavailable(
            f"{self.brokers} hung up; if it is Kafka, check that the TLS and SASL options "
            "match its listener"
        )


async def close_client(client: Any) -> None:
    """An aiokafka consumer or admin client."""

    async def close() -> None:
        # A consumer may raise the cancel of one of its own tasks, and leave its connections open.
        for step in filter(None, [getattr(client, "stop", None), client._client.close]):
            with suppress(TimeoutError, asyncio.CancelledError):
                async with asyncio.timeout(CONNECT_SECONDS):
                    await step()

    await uninterrupted(close())


async def retried(work: Callable[[], Awaitable[_Result]]) -> _Result:
    """Does it again if a broker went away meanwhile; not if Kafka could not be reached at all."""
    for _ in range(_RETRIES):
        try:
            return await work()
        except KafkaUnavailable as error:
            if error.__cause__ is None:
                raise
            logging.getLogger(__name__).warning("%s; trying again", error)
        await asyncio.sleep(1)
    return await work()


_HUNG_UP = (ssl.SSLError, ConnectionResetError)


@contextmanager
def _reading(option: str, path: Path | None) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise TallyardError(f"{option}: cannot use {path}; give PEM files that match") from None
    except OSError as error:
        raise TallyardError(f"{option}: {path}: {error.strerror}") from None
