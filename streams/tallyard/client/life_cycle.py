"""The consumer's side of reserve, prebind, bind and unreserve."""

import logging
from dataclasses import dataclass, field
from typing import Any, Literal

from tallyard.client.client import Client
from tallyard.model.commands import (
    AnyCommand,
    Bind,
    Grant,
    Prebind,
    Revoke,
    UnknownCommand,
    Unreserve,
)
from tallyard.model.events import Ack, Release

log = logging.getLogger(__name__)
_REASON_LENGTH = 500


class StepFailed(Exception):
    """The step certainly did not take effect, so the scheduler may free the resources."""


class StepUnfinished(Exception):
    """The step waits for something. Nothing is sent, and its owner hands the grant in again."""


@dataclass
class Attempt:
    """One try at running one claim. Each of its steps receives the same object."""

    pool: str
    claim: str
    node: str
    number: int | None
    """None for a `revoke` whose `bind` came before this consumer started."""
    grant: Grant | None = None
    """The latest `prebind` or `bind`; None if it came before this consumer started."""
    state: dict[str, Any] = field(default_factory=dict)
    """The steps' own."""


class Steps:
    """Override the steps that you need. Each must be safe to repeat."""

    releases_after_revoke: bool = True
    """Set it false if `revoke` only asks the work to stop, and release the claim once it has."""

    async def prebind(self, attempt: Attempt) -> None:
        """Prepare the reserved resources."""

    async def bind(self, attempt: Attempt) -> None:
        """Start the work."""

    async def unreserve(self, attempt: Attempt) -> None:
        """Undo whatever `prebind`, or a failed `bind`, did."""

    async def revoke(self, attempt: Attempt, deadline: int) -> None:
        """Stop the work; once this returns, the claim is released. Unless overridden, it is not."""
        raise NotImplementedError


class LifeCycle:
    """Runs `steps` for each command, and tells the scheduler how they went.

    A step that raises `StepFailed` is acked as failed. Any other error leaves the outcome
    unknown: it is logged, nothing is sent, and the resources stay held.
    """

    def __init__(self, client: Client, steps: Steps) -> None:
        self._client = client
        self._steps = steps
        self._attempts: dict[tuple[str, str], Attempt] = {}

    async def handle(self, command: AnyCommand | UnknownCommand) -> None:
        """Give it one claim's commands in order; different claims' may be handled at once."""
        if isinstance(command, Prebind | Bind):
            await self._grant(command)
        elif isinstance(command, Unreserve):
            attempt = self._attempt(command, command.attempt)
            del self._attempts[command.pool, command.claim]
            try:
                await self._steps.unreserve(attempt)
            except Exception:
                log.exception("unreserve of %r failed", command.claim)
        elif isinstance(command, Revoke):
            await self._revoke(command)

    async def release(self, claim: str, pool: str = "default") -> None:
        """Call it when the work has ended."""
        await self._client.send(Release(pool=pool, claim=claim))
        self.forget(claim, pool)

    def forget(self, claim: str, pool: str = "default") -> None:
        """Drops the state of a claim that someone else releases."""
        self._attempts.pop((pool, claim), None)

    def _attempt(self, command: Grant | Unreserve | Revoke, number: int | None) -> Attempt:
        key = command.pool, command.claim
        known = self._attempts.get(key)
        if known is None or number not in (None, known.number) or _starts_anew(known, command):
            known = self._attempts[key] = Attempt(*key, command.node, number)
        return known

    async def _revoke(self, revoke: Revoke) -> None:
        try:
            await self._steps.revoke(self._attempt(revoke, None), revoke.deadline)
        except Exception:
            log.exception("%r may still run, so it is not released", revoke.claim)
            return
        if getattr(self._steps, "releases_after_revoke", True):  # `steps` may be duck-typed.
            await self._release_revoked(revoke)

    async def _release_revoked(self, revoke: Revoke) -> None:
        # A release too many could end a new claim that has taken the id. With these reasons
        # it has ended already, and the event's id covers a command that is handled twice.
        if revoke.reason not in ("node_lost", "released"):
            answer = f"answer-to-revoke-{revoke.seq}"
            await self._client.send(Release(pool=revoke.pool, claim=revoke.claim, id=answer))
        self.forget(revoke.claim, revoke.pool)

    async def _grant(self, grant: Prebind | Bind) -> None:
        attempt = self._attempt(grant, grant.attempt)
        attempt.grant = grant
        step: Literal["prebind", "bind"] = "bind" if isinstance(grant, Bind) else "prebind"
        reason = None
        try:
            await getattr(self._steps, step)(attempt)
        except StepFailed as failure:
            reason = str(failure)[:_REASON_LENGTH]
        except StepUnfinished:
            return
        except Exception:
            log.exception("the outcome of %s of %r is unknown", step, grant.claim)
            return
        await self._client.send(
            Ack(
                pool=grant.pool,
                claim=grant.claim,
                attempt=grant.attempt,
                step=step,
                ok=reason is None,
                reason=reason,
            )
        )


def _starts_anew(known: Attempt, command: Grant | Unreserve | Revoke) -> bool:
    """A grant that follows a `bind` is of a new claim, which has taken an ended one's id."""
    bound = known.grant if isinstance(known.grant, Bind) else None
    return bound is not None and isinstance(command, Grant) and command.seq > bound.seq
