"""Turns a shepherd's reports into an outcome."""

import ast
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from tallyard.model.jobs import Files, Outcome
from tallyard.model.values import MAX_NAME_LENGTH

Reports = dict[str, Any]


def read_reports(path: Path) -> Reports:
    """All that has been reported so far. A line that is cut short is left out."""
    reports: Reports = {}
    with suppress(OSError, SyntaxError, ValueError, TypeError):
        for line in path.read_text("ascii").splitlines():
            reports |= ast.literal_eval(line)
    return reports


def files_in(reports: Reports) -> Files | None:
    if "files" not in reports:
        return None
    stdout, stderr = map(_text, reports["files"])
    return Files(stdout=stdout, stderr=stderr)


def not_started(cause: str) -> Outcome:
    detail = _text(cause.encode(errors="replace"))[:MAX_NAME_LENGTH]
    return Outcome(started=False, finished=True, detail=detail)


def outcome_of(reports: Reports, rebooted: bool, out_of_memory: bool) -> Outcome:
    if "error" in reports:
        return not_started(reports["error"])
    # A shepherd that said nothing more was killed, and then so was the command.
    status, asked = reports.get("status", -signal.SIGKILL), reports.get("asked_to_stop", True)
    if rebooted and (asked or status in (-signal.SIGTERM, -signal.SIGKILL)):
        return Outcome(lost=True, detail="its machine restarted", files=files_in(reports))
    stdout, stderr = map(_text, reports.get("tails", (b"", b"")))
    return Outcome(
        status=status if status >= 0 else None,
        signal=-status if status < 0 else None,
        finished=not asked,
        detail="it ran out of memory" if out_of_memory and status else "",
        stdout=stdout,
        stderr=stderr,
        files=files_in(reports),
    )


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
