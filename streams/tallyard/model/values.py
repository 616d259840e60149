"""The base of every message part, and the limits on input."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

MAX_EVENT_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_DEVICES = 256
MAX_NAME_LENGTH = 512
MAX_GANG_SIZE = 1024
MAX_ROLE_DEPTH = 16
MAX_TIME_MS = 2**53 - 1
MAX_DURATION_MS = 2**50
EXCERPT_LENGTH = 60

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Time = Annotated[int, Meta(ge=0, le=MAX_TIME_MS)]
Duration = Annotated[int, Meta(ge=0, le=MAX_DURATION_MS)]
Timeout = Annotated[int, Meta(ge=1, le=MAX_DURATION_MS)]
DeviceNumber = Annotated[int, Meta(ge=0, lt=MAX_DEVICES)]
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

Tier = Literal["firm", "lent", "scavenged"]
Basis = Literal["guarantee", "reservation", "share"]
Links = Literal["prefer", "best"]
Devices = dict[str, tuple[int, ...]]


class Value(
    msgspec.Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    repr_omit_defaults=True,
    forbid_unknown_fields=True,
    gc=False,
):
    """Defaults are left out of JSON, so a field added later changes no earlier record's hash."""


def excerpt(value: object) -> str:
    """Enough of a user's value to recognise it, quoted so that it stays on one line."""
    text = repr(value[: EXCERPT_LENGTH + 1] if isinstance(value, str) else value)
    return text if len(text) <= EXCERPT_LENGTH else text[:EXCERPT_LENGTH] + "..."


def check_role(role: str, field: str = "role") -> None:
    """Role names follow Mesos, for each part of the path."""
    if role == "*" or role.isalnum():
        return
    parts = role.split("/", MAX_ROLE_DEPTH)
    if len(parts) > MAX_ROLE_DEPTH:
        raise ValueError(f"{field}: a role may be nested at most {MAX_ROLE_DEPTH} deep")
    for part in parts:
        if part in ("", ".", "..", "*") or part[0] == "-" or part.split() != [part]:
            raise ValueError(
                f"{field}: {excerpt(role)} is not a role; write `*` or a path such as `eng/ml`, "
                "with no white space and no part that is empty, `.`, `..`, `*` or starts with `-`"
            )


def role_is_within(role: str, ancestor: str) -> bool:
    return role == ancestor or role.startswith(ancestor + "/")
