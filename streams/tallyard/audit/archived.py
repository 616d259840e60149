"""Compares the commands that are still on the topic with rounds that are only in archives.

Archives need not keep the order of the topic from pool to pool, so each pool's commands are
remembered by a short digest, and the archives are read again.
"""

from array import array
from collections.abc import Iterable
from hashlib import blake2b

import msgspec

from tallyard.audit.difference import name_message
from tallyard.audit.verdict import Unsound
from tallyard.model.commands import AnyCommand
from tallyard.model.defaults import restore_defaults
from tallyard.model.record import Record
from tallyard.model.resources import encode_hook

_canonical = msgspec.json.Encoder(enc_hook=encode_hook, decimal_format="number", order="sorted")


class ArchivedCommands:
    """`lasts` gives each archived pool's last round, and its last command."""

    def __init__(self, lasts: dict[str, tuple[int, int]]) -> None:
        self._lasts = lasts
        self._published: dict[str, tuple[int, array[int]]] = {}
        """By pool, the `seq` of the first command that the topic has, and a digest of each."""

    def see(self, command: AnyCommand) -> bool:
        """False if the archives do not have its pool."""
        if command.pool not in self._lasts:
            return False
        _, digests = self._published.setdefault(command.pool, (command.seq, array("Q")))
        digests.append(_digest(command))
        return True

    def check(self, records: Iterable[Record], topic: str) -> None:
        for record in records if self._published else ():
            first, digests = self._published.get(record.pool, (2**63, array("Q")))
            for command in record.commands:
                at = command.seq - first
                if at >= 0 and (at >= len(digests) or digests[at] != _digest(command)):
                    reason = (
                        f"the commands topic does not have the archive's {name_message(command)}"
                    )
                    raise Unsound("commands", record.pool, record.seq, reason, topic)
        for pool, (first, digests) in self._published.items():
            last_round, last_command = self._lasts[pool]
            if first + len(digests) > last_command + 1:
                reason = "the commands topic repeats a command of an archived round before it"
                raise Unsound("commands", pool, last_round + 1, reason, topic)


def _digest(command: AnyCommand) -> int:
    restore_defaults((command,))
    return int.from_bytes(blake2b(_canonical.encode(command), digest_size=8).digest())
