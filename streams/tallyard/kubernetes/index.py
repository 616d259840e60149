"""An index that forgets a key with its last member."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class Index(Generic[_Key]):
    def __init__(self) -> None:
        self._members: dict[_Key, dict[str, None]] = {}

    def __getitem__(self, key: _Key) -> list[str]:
        return list(self._members.get(key, ()))

    def __contains__(self, key: _Key) -> bool:
        return key in self._members

    def move(self, member: str, before: Iterable[_Key], after: Iterable[_Key]) -> None:
        for key in before:
            self._members.get(key, {}).pop(member, None)
            if not self._members.get(key, True):
                del self._members[key]
        for key in after:
            self._members.setdefault(key, {})[member] = None
