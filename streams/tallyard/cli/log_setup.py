"""Every command's log, on standard error: a line a message, for people or as JSON."""

import json
import logging
from datetime import UTC, datetime

from tallyard.formats.human import plain

_SERVICES = ("worker", "node", "kubernetes", "console")
_FAUST_SUBCLASSES = "tallyard.agents.faust_hooks"
"""Faust logs under the name of the module that subclasses it."""


def start_logging(command: str, as_json: bool, verbose: bool) -> None:
    """A service tells what it does, and when. Other commands only warn."""
    telling = verbose or command in _SERVICES
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text(stamped=telling))
    # Libraries log each retry of what we report once.
    libraries = logging.INFO if verbose else logging.CRITICAL
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
    logging.getLogger("tallyard").setLevel(logging.INFO if telling else logging.WARNING)
    logging.getLogger(_FAUST_SUBCLASSES).setLevel(libraries)
    if as_json:
        logging.captureWarnings(True)


class _Text(logging.Formatter):
    """Only a traceback takes further lines, all indented, so no name can pass for a message."""

    def __init__(self, stamped: bool) -> None:
        super().__init__()
        self._stamped = stamped

    def format(self, record: logging.LogRecord) -> str:
        stamp = f"{_time(record)} {record.levelname} " if self._stamped else ""
        lines = [stamp + record.getMessage()]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(plain, lines))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _time(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
