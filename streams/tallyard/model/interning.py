"""Keeps equal values one object, though several threads make them."""

import os
from collections.abc import MutableMapping
from threading import RLock
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_lock = RLock()
# A snapshot is written by a child, which must not inherit another thread's hold on the lock.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def intern(table: MutableMapping[Any, _Value], key: Any, finished: _Value) -> _Value:
    """The value that the table has for the key, which is `finished` if it had none."""
    with _lock:
        return table.setdefault(key, finished)
