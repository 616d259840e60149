"""Turns JSON that is spread over lines, as editors and `jq` write it, into one event a line."""

import json
import re
from collections.abc import Iterator

from tallyard.errors import TallyardError
from tallyard.formats.text import MAX_LINE_LENGTH, Path, name_of, read_lines

Line = tuple[int, str]

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_GAP = re.compile(r"[\s,]*")
_OPEN_ARRAY = re.compile(r"\[\s*(?:\{.*|)")


class _Unreadable(Exception):
    pass


def event_lines(path: Path) -> Iterator[Line]:
    """Yields each event of an array or object that goes on past its line, with the line on which
    it starts. Any other line is passed on as it comes."""
    try:
        yield from _values(read_lines(path))
    except _Unreadable as error:
        raise TallyardError(f"{name_of(path)} {error}") from None


def _values(lines: Iterator[Line]) -> Iterator[Line]:
    """An open line may also be a JSON line that was cut. If nothing closes it, it is passed on by
    itself, so that it does not take the events after it along."""
    gathered: list[Line] = []
    depth = length = 0
    may_be_cut = False
    for position, (number, line) in enumerate(lines):
        if gathered and may_be_cut and _begins_anew(gathered[-1][1], line):
            yield from gathered
            gathered = []
        change = _depth_change(line)
        if not gathered:
            if change <= 0 or not line.startswith(("{", "[")) or len(line) > MAX_LINE_LENGTH:
                yield number, line
                continue
            depth = length = 0
            may_be_cut = len(line) > 1 and not (position == 0 and _OPEN_ARRAY.fullmatch(line))
        gathered.append((number, line))
        depth, length = depth + change, length + len(line)
        if length > MAX_LINE_LENGTH:
            raise _Unreadable(
                f"line {gathered[0][0]}: an array may have at most {MAX_LINE_LENGTH} characters"
            )
        if depth <= 0:
            yield from _events(gathered)
            gathered = []
    if gathered:
        yield from gathered if may_be_cut else _events(gathered)


def _begins_anew(before: str, line: str) -> bool:
    """Whether `line` opens a value where JSON allows none."""
    return line.startswith(("{", "[")) and not before.endswith(("[", ",", ":"))


def _depth_change(line: str) -> int:
    bare = _STRING.sub("", line)
    return bare.count("[") + bare.count("{") - bare.count("]") - bare.count("}")


def _events(lines: list[Line]) -> Iterator[Line]:
    """Nothing is yielded of a value that is not JSON, since its events cannot be told apart."""
    text = "\n".join(line for _, line in lines)
    parser = json.JSONDecoder(parse_int=str, parse_float=str)
    try:
        parser.decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise _Unreadable(f"line {lines[error.lineno - 1][0]}: not JSON: {cause}") from None
    except RecursionError:
        raise _Unreadable(f"line {lines[0][0]}: nested too deep") from None
    if not text.startswith("["):
        yield lines[0][0], text.replace("\n", " ")
        return
    row, counted, end = 0, 0, 1
    while (gap := _GAP.match(text, end)) and text[gap.end()] != "]":
        start = gap.end()
        row, counted = row + text.count("\n", counted, start), start
        end = parser.raw_decode(text, start)[1]
        yield lines[row][0], text[start:end].replace("\n", " ")
