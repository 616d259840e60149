"""Splits what `sacct` prints into rows: of fixed width, or with a delimiter between cells."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.job_logs.job import warn_of_left_out
from tallyard.formats.text import Path, name_of, read_text
from tallyard.model.values import excerpt

COMMAND = (
    "sacct -a -X -D -P -S 2026-01-01 "
    "-o JobID,User,Account,Submit,Eligible,Start,ElapsedRaw,TimelimitRaw,AllocTRES"
)

_ID_COLUMNS = ("jobid", "jobidraw")
_FREE_TEXT = ("jobname", "constraints", "submitline", "comment", "workdir")
_HEADER = re.compile(r"""\s*"?[A-Za-z]\w*\+?"?(?P<between>[^\w"]+)[^\d].*""", re.ASCII)
_ANY_ID = re.compile(r"\d+([_+.]\S*)?", re.ASCII)
_DASHES = re.compile(r"[- ]*-[- ]*")
_NOT_DATA = re.compile(r"sacct: .*|#+ .*|```.*|[^|]{0,120}?[$#%>] *((sacct|SLURM_\w+=|cat ).*)?")


class Row:
    """Columns go by sacct's own names, in any case."""

    def __init__(self, place: str, cells: dict[str, str], fixed_width: bool) -> None:
        self.place, self._cells, self._fixed_width = place, cells, fixed_width

    def __contains__(self, column: str) -> bool:
        return column.lower() in self._cells

    def __getitem__(self, column: str) -> str:
        return self._cells.get(column.lower(), "")

    def first(self, *columns: str) -> str | None:
        """The first of these columns that is not blank."""
        return next((column for column in columns if self[column]), None)

    def is_cut(self, column: str) -> bool:
        return self._fixed_width and self[column].endswith("+")

    def error(self, column: str, problem: str) -> TallyardError:
        if self[column].endswith("+"):
            problem = f"is cut short; ask sacct for {column}%200, or for -P"
        return TallyardError(f"{self.place}: `{column}`: {excerpt(self[column])} {problem}")


class _Layout(NamedTuple):
    columns: list[str]
    delimiter: str = ""
    spans: tuple[tuple[int, int], ...] = ()

    def split(self, line: str) -> list[str]:
        """Raises ValueError if the line does not have these columns."""
        return self._at_spans(line) if self.spans else self._at_delimiters(line)

    def is_row(self, line: str) -> bool:
        """A row whose last cell ends in `%` or `$` looks like a shell's prompt, but has an id."""
        if not _is_noise(line):
            return True
        try:
            cells = dict(zip(self.columns, self.split(line), strict=True))
        except (ValueError, csv.Error):
            return False
        return any(_ANY_ID.fullmatch(cells.get(name, "").strip()) for name in _ID_COLUMNS)

    def _at_spans(self, line: str) -> list[str]:
        # sacct pads to a number of bytes. A name that it cut inside a letter was not read as UTF-8.
        for text in (line.encode(), line.encode("ascii", "replace")):
            gaps = (text[end : end + 1] for _, end in self.spans)
            if not b"".join(gaps).strip() and not text[self.spans[-1][1] :].strip():
                return [text[start:end].decode(errors="replace") for start, end in self.spans]
        raise ValueError("its cells are not under the dashes; ask sacct for -P")

    def _at_delimiters(self, line: str) -> list[str]:
        cells = _cells(line, self.delimiter)
        spare = len(cells) - len(self.columns)
        texts = [name for name in _FREE_TEXT if name in self.columns]
        # sacct quotes nothing. A job's name may hold a bar, and so may its constraints.
        is_plain = texts and not {"constraints", "submitline"} & set(texts[1:])
        if spare > 0 and is_plain and self.delimiter != ",":
            at = self.columns.index(texts[0])
            cells[at : at + spare + 1] = [self.delimiter.join(cells[at : at + spare + 1])]
        elif spare == -1 and not self.columns[-1]:
            cells.append("")
        elif spare:
            hint = "; ask sacct for a --delimiter that no cell holds" * (spare > 0)
            raise ValueError(f"{len(cells)} cell(s) under a header of {len(self.columns)}{hint}")
        return cells


def read_rows(path: Path) -> Iterator[Row]:
    """Files may have been joined, so each header holds until the next."""
    lines, layout = read_text(path).split("\n"), None
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    headless: list[str] = []
    for (number, line), (_, below) in zip(filled, [*filled[1:], (0, "")], strict=False):
        place = f"{name_of(path)}:{number}"
        if header := _layout(place, line.lstrip("\ufeff"), below):
            layout = header
        elif layout is None:
            headless += [place] * (not _is_noise(line))
        elif layout.is_row(line):
            try:
                cells = dict(zip(layout.columns, map(str.strip, layout.split(line)), strict=True))
            except (ValueError, csv.Error) as error:
                raise TallyardError(f"{place}: {error}") from None
            if any(cells.values()):
                yield Row(place, cells, bool(layout.spans))
    if layout is None:
        raise TallyardError(f"{name_of(path)}: found no header with JobID; run `{COMMAND}`")
    warn_of_left_out("line(s) that come before any header", headless)


def _is_noise(line: str) -> bool:
    return bool(_DASHES.fullmatch(line) or _NOT_DATA.fullmatch(line))


def _layout(place: str, line: str, below: str) -> _Layout | None:
    if "jobid" not in line.lower() or _NOT_DATA.fullmatch(line):
        return None
    if not (found := _HEADER.fullmatch(line)):
        return None
    if _DASHES.fullmatch(below):
        spans = tuple(dashes.span() for dashes in re.finditer("-+", below))
        layout = _Layout([line[start:end] for start, end in spans], spans=spans)
    else:
        delimiter = found["between"].strip(" ") or " "
        layout = _Layout(_cells(line, delimiter), delimiter)
    columns = [name.strip().lower() for name in layout.columns]
    if not any(name in columns for name in _ID_COLUMNS):
        return None
    if layout.delimiter == " ":
        raise TallyardError(f"{place}: no row of dashes is under the header; ask sacct for -P")
    return layout._replace(columns=columns)


def _cells(line: str, delimiter: str) -> list[str]:
    """What a spreadsheet saved has quotes; what sacct printed has none."""
    if delimiter in (",", ";", "\t") or (line.startswith('"') and len(delimiter) == 1):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(delimiter)
