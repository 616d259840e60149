"""Reads the values of `tallyard run`'s options, as Slurm's users write them too."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator

from tallyard.errors import TallyardError
from tallyard.formats.job_logs.slurm_values import duration_ms
from tallyard.formats.spans import span_ms
from tallyard.model.jobs import MAX_TASKS
from tallyard.model.values import MAX_DURATION_MS, excerpt

_SIZE = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?([KMGT])i?B?", re.ASCII | re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")
"""How Python holds such bytes of an argument or a variable."""
_LEAST_BYTES = 1 << 20
_MACHINE_VARIABLES = ("HOSTNAME", "OLDPWD", "PWD", "SHLVL", "_")


def read_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise TallyardError(
            f"--name: {excerpt(text)} cannot name the job's output files; "
            "use up to 64 letters, digits and `_.+-`"
        )
    return text


def read_time(text: str, option: str = "--time") -> int:
    """In milliseconds. Slurm reads `30` as minutes and `1:30` as 90 seconds; here both are
    refused, since other tools read them otherwise."""
    try:
        length = span_ms(text) or duration_ms(text.strip())
    except ValueError:
        length = 0
    if not length:
        raise TallyardError(
            f"{option}: {excerpt(text)} is not a length of time; "
            "write 90s, 30m, 2h30m or 1-12:00:00"
        )
    if length > MAX_DURATION_MS:
        raise TallyardError(f"{option}: {excerpt(text)} is too long for a time limit")
    return length


def read_memory(text: str) -> str:
    """As a quantity. K, M, G and T are powers of 1,024."""
    if size := _SIZE.fullmatch(text.strip()):
        return f"{size[1]}{size[2].upper()}i"
    if text.isascii() and text.isdecimal() and len(text) < 20 and int(text) >= _LEAST_BYTES:
        return text
    raise TallyardError(f"--memory: give {excerpt(text)} with its unit, as in 512M or 16G")


def read_array(text: str) -> tuple[list[int], int | None]:
    """The indexes of `0-15`, `1,3,5` or `0-15:4`, and the cap of `0-15%4`."""
    listed, has_cap, cap = text.replace(" ", "").partition("%")
    parts = list(map(_RANGE.fullmatch, listed.split(",")))
    ranges = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in parts if m]
    is_cap = not has_cap or re.fullmatch(r"[1-9]\d{0,8}", cap, re.ASCII)
    if len(ranges) < len(parts) or not all(ranges) or not is_cap:
        raise TallyardError(
            f"--array: {excerpt(text)} is not a list of indexes; write 0-99, 1,3,5 or 0-99:10, "
            "and %4 after it to run four at a time"
        )
    if sum(map(len, ranges)) > MAX_TASKS:
        raise TallyardError(f"--array: an array has at most {MAX_TASKS:,} tasks")
    indexes = sorted({index for each in ranges for index in each})
    return indexes, min(int(cap), MAX_TASKS) if has_cap else None


def read_selector(texts: Iterable[str]) -> dict[str, list[str]]:
    selector: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not key or not equals or "=" in values or key.endswith("!"):
            raise TallyardError(
                f"--selector: {excerpt(text)} is not LABEL=VALUE[,VALUE]; repeat it for each label"
            )
        selector.setdefault(key, []).extend(values.split(","))
    return selector


def read_toleration(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    return {"key": key, "value": value} if equals else {"key": key, "operator": "Exists"}


def read_environment(texts: Iterable[str], everything: bool) -> dict[str, str]:
    """Tallyard's own variables may hold a password, so `everything` leaves them out."""
    variables = {
        name: value
        for name, value in (os.environ.items() if everything else ())
        if not name.startswith("TALLYARD_") and name not in _MACHINE_VARIABLES
    }
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals and name not in os.environ:
            raise TallyardError(f"--env: {excerpt(name)} is not set here; write NAME=VALUE")
        variables[name] = value if equals else os.environ[name]
    for name, value in variables.items():
        if _NOT_UTF8.search(name + value):
            option = "--all-env" if everything and name in os.environ else "--env"
            raise TallyardError(f"{option}: the variable {name!a} is not UTF-8 text; unset it")
    return variables


def read_command(words: list[str]) -> list[str]:
    for position, word in enumerate(words, 1):
        if _NOT_UTF8.search(word):
            raise TallyardError(f"word {position} of the command is not UTF-8 text")
    return words


def doubts(program: str, directory: str) -> Iterator[str]:
    """What looks wrong from this machine. A node may see other files, so these are no errors."""
    script = os.path.join(directory, program)
    if not os.path.isdir(directory):
        yield (
            f"{directory} is not a directory on this machine; "
            "a node that lacks it too runs the job in its agent's directory"
        )
    elif os.path.isfile(script) and not shutil.which(script if "/" in program else program):
        how = f"./{program}" if os.access(script, os.X_OK) else f"bash {program}"
        yield f"{program} cannot be run by that name; for a shell script, write `{how}`"
