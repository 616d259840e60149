"""The offer cycle, for a scheduler that picks its own nodes."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from tallyard.client.client import Client, EventLike
from tallyard.errors import TallyardError
from tallyard.kafka.connection import FROM, KafkaUnavailable
from tallyard.model.commands import AnyCommand, Grant, Offer, Reject, Rescind, UnknownCommand
from tallyard.model.constraints import Toleration
from tallyard.model.events import DEFAULT_REFUSE_MS, Claim, Release


class Framework:
    """`async with` subscribes and unsubscribes; `async for` gives this framework's commands."""

    def __init__(
        self,
        client: Client,
        name: str,
        roles: Sequence[str],
        *,
        pool: str = "default",
        capabilities: Sequence[Literal["lent", "scavenged"]] = (),
        tolerations: Sequence[Toleration | Mapping[str, Any]] = (),
    ) -> None:
        self.name, self.pool = name, pool
        self.offers: dict[str, Offer] = {}
        """The offers that are open, as far as the commands read so far show."""
        self.claims: set[str] = set()
        """Accepted and not yet released. After a restart, add those that still run."""
        self._client = client
        self._subscription = {
            "roles": roles,
            "capabilities": capabilities,
            "tolerations": tolerations,
        }
        self._commands = client.commands(pool)
        self._accepted: dict[tuple[str, ...], list[str]] = {}

    async def __aenter__(self) -> Self:
        await self._commands.open()
        # Leaving first frees the offers that an earlier run, if it died, was never to answer.
        await self._client.send(
            self._event("unsubscribe"), self._event("subscribe", **self._subscription)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._commands.close()
        await self._client.send(self._event("unsubscribe"))

    def __aiter__(self) -> AsyncIterator[AnyCommand | UnknownCommand]:
        return self

    async def __anext__(self) -> AnyCommand | UnknownCommand:
        while not self._note(command := await anext(self._commands)):
            pass
        return command

    async def accept(
        self,
        offers: Iterable[Offer],
        claims: Iterable[Claim | Mapping[str, Any]],
        refuse_ms: int = DEFAULT_REFUSE_MS,
    ) -> None:
        """Answered by a `bind` for each claim, or by one `reject` that names the offers."""
        ids, wanted = tuple(offer.offer for offer in offers), list(claims)
        names = [c.claim if isinstance(c, Claim) else c.get("claim", "") for c in wanted]
        new = self._accepted[ids] = [name for name in names if name not in self.claims]
        self.claims.update(names)
        try:
            await self._answer("accept", ids, claims=wanted, refuse_ms=refuse_ms)
        except KafkaUnavailable:
            raise  # It may have arrived, so its binds must still be recognised.
        except TallyardError:
            self._accepted.pop(ids, None)
            self.claims.difference_update(new)
            raise

    async def decline(self, offers: Iterable[Offer], refuse_ms: int = DEFAULT_REFUSE_MS) -> None:
        await self._answer("decline", [offer.offer for offer in offers], refuse_ms=refuse_ms)

    async def suppress(self, roles: Sequence[str] = ()) -> None:
        await self._client.send(self._event("suppress", roles=roles))

    async def revive(self, roles: Sequence[str] = ()) -> None:
        await self._client.send(self._event("revive", roles=roles))

    async def release(self, *claims: str) -> None:
        await self._client.send(*(Release(pool=self.pool, claim=claim) for claim in claims))
        self.claims.difference_update(claims)

    async def _answer(self, kind: str, offers: Sequence[str], **fields: Any) -> None:
        await self._client.send(self._event(kind, offers=offers, **fields))
        for offer in offers:
            self.offers.pop(offer, None)

    def _event(self, kind: str, **fields: Any) -> EventLike:
        return {"type": kind, "pool": self.pool, "framework": self.name, **fields}

    def _note(self, command: AnyCommand | UnknownCommand) -> bool:
        """Updates `offers` and `claims`, and says whether the command is this framework's."""
        if isinstance(command, UnknownCommand):
            named = command.fields.get("framework"), str(command.fields.get("claim"))
            return named[0] == self.name or named[1] in self.claims
        claim = getattr(command, "claim", None)
        if getattr(command, "framework", None) != self.name and claim not in self.claims:
            return False
        if self._is_another_senders(command):
            return False
        if isinstance(command, Offer):
            self.offers[command.offer] = command
        elif isinstance(command, Rescind):
            self.offers.pop(command.offer, None)
        elif isinstance(command, Reject):
            self.claims.difference_update(self._accepted.pop(command.offers, ()))
        else:
            self._accepted = {ids: c for ids, c in self._accepted.items() if c and claim not in c}
        return True

    def _is_another_senders(self, command: AnyCommand) -> bool:
        """Any sender can get a `reject` that names this framework, or be first to take a name."""
        own, start = self._client._sender.name, self._client.kafka.topic(FROM)
        if isinstance(command, Reject) and (topic := command.topic):
            return (topic.removeprefix(start) if topic.startswith(start) else None) != own
        return isinstance(command, Grant) and command.sender != own
