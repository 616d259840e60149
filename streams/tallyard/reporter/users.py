"""The Unix user that a sender's command runs as."""

import os
import pwd
from typing import NamedTuple

from tallyard.model.commands import Grant
from tallyard.model.values import excerpt


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str


def user_of(grant: Grant) -> User:
    """Kafka vouches for a sender, and nothing does for a claim's `user`. Raises LookupError."""
    node = excerpt(grant.node)
    if grant.sender is None:
        raise LookupError(
            f"node {node} runs commands only as their sender, and this claim has no sender"
        )
    try:
        entry = pwd.getpwnam(grant.sender)
    except (KeyError, ValueError):
        raise LookupError(f"sender {excerpt(grant.sender)} is not a user on node {node}") from None
    if entry.pw_uid == 0:
        raise LookupError(
            f"sender {excerpt(grant.sender)} is root on node {node}, and no job runs as root"
        )
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)
