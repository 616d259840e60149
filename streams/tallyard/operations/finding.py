"""One line of `tallyard doctor`."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, omit_defaults=True):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    remedy: str | None = None

    @classmethod
    def of_fault(cls, check: str, fault: object) -> "Finding":
        """Our errors read `cause; remedy`."""
        message, _, remedy = str(fault).partition("; ")
        return cls(check, "failed", message, remedy or None)
