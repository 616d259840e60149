"""CSV as spreadsheets save it: any usual separator, a title above the header, local numbers."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from unicodedata import normalize

from tallyard.errors import TallyardError
from tallyard.formats.text import Path, name_of, read_text
from tallyard.model.values import excerpt

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_NO_VALUE = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"))
_NOT_DATA = re.compile(r"#|```|(grand )?total:?$", re.IGNORECASE)
_PLAIN = re.compile(r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"([1-9]\d{0,2}([,. '])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Row:
    def __init__(self, place: str, cells: dict[str, str], separator: str) -> None:
        self.place, self._cells, self._separator = place, cells, separator

    def error(self, problem: str) -> TallyardError:
        return TallyardError(f"{self.place}: {problem}")

    def optional_text(self, column: str) -> str:
        text = self._cells.get(column, "")
        return "" if text.lower() in _NO_VALUE else text

    def text(self, column: str) -> str:
        if not (text := self._cells.get(column, "")):
            raise self.error(f"`{column}` is empty")
        return text

    def optional_number(self, column: str) -> Decimal | None:
        return self.number(column) if self.optional_text(column) else None

    def number(self, column: str) -> Decimal:
        """Never negative."""
        text = written = normalize("NFKC", self.text(column)).removeprefix("'")
        # Only where commas separate cells is the point sure to be the decimal mark.
        if self._separator != "," and _AMBIGUOUS.fullmatch(text):
            raise self.error(
                f"`{column}`: {text} could be a fraction or thousands; "
                "save numbers with no thousands separator, or the file with commas"
            )
        if not _PLAIN.fullmatch(text):
            grouped = _GROUPED.fullmatch(text)
            whole = grouped[1].replace(grouped[2], "") if grouped else ""
            text = f"{whole}.{grouped[3] or ''}" if grouped else text.replace(",", ".")
        if not _PLAIN.fullmatch(text):
            raise self.error(f"`{column}`: {excerpt(written)} is not a number of 0 or more")
        return Decimal(text)

    def whole(self, column: str) -> int:
        number = self.number(column)
        if number != int(number):
            raise self.error(f"`{column}`: {number} is not a whole number")
        return int(number)


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    """The rows below the first line that names the `required` columns, in any order and case."""
    lines = io.StringIO(read_text(path))
    number, separator, header = _find_header(name_of(path), lines, required)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    width = max(index for index, name in enumerate(header, 1) if name)
    try:
        for found in reader:
            cells, place = _cleaned(found), f"{name_of(path)}:{number + reader.line_num}"
            if not any(cells) or _NOT_DATA.match(cells[0]) or _is_header(cells, header):
                continue
            if any(cells[len(header) :]):
                raise TallyardError(f"{place}: {len(cells)} cells under a header of {width}")
            yield Row(place, dict(zip(header, cells, strict=False)), separator)
    except csv.Error as error:
        raise TallyardError(f"{name_of(path)}:{number + reader.line_num}: {error}") from None


def _find_header(
    name: str, lines: Iterator[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):
        for separator in _SEPARATORS:
            cells = csv.reader([line[: 2**16]], delimiter=separator, skipinitialspace=True)
            header = [_column(cell) for cell in _cleaned(next(cells, []))]
            missing = min(missing, [column for column in required if column not in header], key=len)
            if not missing:
                if twice := [column for column in header if column and header.count(column) > 1]:
                    raise TallyardError(f"{name}:{number}: two columns are {excerpt(twice[0])}")
                return number, separator, header
    raise TallyardError(f"{name}: found no header with the columns {', '.join(missing)}")


def _cleaned(cells: list[str]) -> list[str]:
    stripped = (cell.strip().strip("\ufeff\u200b") for cell in cells)
    return [cell[2:-1] if cell.startswith('="') else cell for cell in stripped]


def _is_header(cells: list[str], header: list[str]) -> bool:
    return _column(cells[0]) == header[0] and [*map(_column, cells)] == header


def _column(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lstrip("# ").lower())
