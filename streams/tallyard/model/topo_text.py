"""Reads what `nvidia-smi topo -m` and `ppu-smi topo -m` print."""

import csv
import re
from typing import NamedTuple

from tallyard.model.values import MAX_DEVICES, excerpt

PCIE_WEIGHTS = {"SYS": 10, "SOC": 10, "NODE": 20, "PHB": 30, "PXB": 40, "PIX": 50}
BONDED_LINK_WEIGHT = 100
MAX_COLUMNS = 4 * MAX_DEVICES
_LONGEST_LABEL = 64

# Pasting often drops the escape character and keeps the rest of an underline code.
_NOISE = re.compile(r"(?:\x1b|\^\[)?\[[\d;]{0,16}m|[\ufeff\u200b\x00]")
_BORDERS = str.maketrans(dict.fromkeys('|;"', " "))
_DEVICE = re.compile(r"(?:[A-Z]PU|[DH]CU|MLU)(\d{1,6})", re.ASCII)
_BONDED = re.compile(r"(?:NV|ICN)([1-9]\d{0,3})", re.ASCII)
_NIC_NAME = re.compile(r"\s*(NIC\d+)\s*:\s*([\w.:@-]{1,64})[\s,]*", re.ASCII | re.IGNORECASE)
_CPU_LIST = re.compile(r"\d[\d,-]*", re.ASCII)
# A terminal drops the tab at its right margin, so two headings, or two cells, may run together.
_HEADING_START = re.compile(
    r"(?<=\d)(?=(?:[A-Z]PU|[DH]CU|MLU|NIC)\d|mlx\d_|CPU$|NUMA$)|(?<=Affinity)(?=[A-Z])",
    re.ASCII | re.IGNORECASE,
)
_LINK = rf"X|{'|'.join(PCIE_WEIGHTS)}|(?:NV|ICN)\d{{1,4}}(?![\d,-])"
_TWO_CELLS = re.compile(rf"({_LINK})({_LINK}|\d[\d,-]*|N/A)", re.ASCII)


class TopoText(NamedTuple):
    """Everything is in the order of the devices' numbers."""

    cells: tuple[tuple[str, ...], ...]
    numa: tuple[int, ...]
    """Empty unless every device has one."""
    cpus: tuple[str, ...]
    """Likewise."""
    nics: tuple[str, ...]
    nic_cells: tuple[tuple[str, ...], ...]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    affinity: list[str]


def cell_weight(cell: str) -> int | None:
    """A bonded link hides the pair's PCIe path, so the worst is assumed beneath it."""
    if bonded := _BONDED.fullmatch(cell):
        return PCIE_WEIGHTS["SYS"] + BONDED_LINK_WEIGHT * int(bonded[1])
    return PCIE_WEIGHTS.get(cell)


def parse_topo_text(text: str) -> TopoText:
    """Raises ValueError, naming the line."""
    lines = _NOISE.sub("", text).splitlines()
    start, header, commas = _find_header(lines)
    titles = [word.upper() for word in header]
    width = next((n for n, word in enumerate(titles) if word in ("CPU", "NUMA", "GPU")), None)
    columns, extras = titles[:width], " ".join(titles[len(titles[:width]) :])
    numbered = sorted((int(m[1]), n) for n, m in enumerate(map(_DEVICE.fullmatch, columns)) if m)
    devices = [column for _, column in numbered]
    if len(devices) > MAX_DEVICES or len(columns) > MAX_COLUMNS:
        raise ValueError(f"line {start + 1} has more than {MAX_DEVICES} devices")
    if len(set(columns)) < len(columns):
        raise ValueError(f"line {start + 1} names a column twice")
    rows = _read_rows(lines, start, commas, [columns[n] for n in devices], len(columns))
    _check_cells(rows, devices, columns)
    nics = sorted(set(range(len(columns))) - set(devices))
    names = {m[1].upper(): m[2] for m in map(_NIC_NAME.fullmatch, lines[start:]) if m}
    has_cpus = "CPU AFFINITY" in extras
    cpus = _affinities(rows, 0) if has_cpus else ()
    numa = _affinities(rows, int(has_cpus)) if "NUMA AFFINITY" in extras else ()
    return TopoText(
        cells=tuple(tuple(row.cells[n] for n in devices) for row in rows),
        numa=tuple(map(int, numa)) if all(n.isdigit() and len(n) < 7 for n in numa) else (),
        cpus=cpus,
        nics=tuple(names.get(columns[n], header[n]) for n in nics),
        nic_cells=tuple(tuple(row.cells[n] for n in nics) for row in rows),
    )


def _words(line: str, commas: bool) -> list[str]:
    if commas:
        line = " ".join(next(csv.reader([line[: csv.field_size_limit()]]), []))
    return line.translate(_BORDERS).split()


def _find_header(lines: list[str]) -> tuple[int, list[str], bool]:
    for number, line in enumerate(lines):
        words = _words(line, "," in line)
        if words and _DEVICE.fullmatch(_HEADING_START.split(words[0].upper())[0]):
            if "X" in map(str.upper, words):
                break
            return number, _headings(words, lines[number + 1 :]), "," in line
    raise ValueError("found no header line such as `GPU0 GPU1 ...`; give the output of `topo -m`")


def _headings(words: list[str], lines_below: list[str]) -> list[str]:
    """Parts the words that are two headings. Each column also labels a row, whatever its name."""
    labels = {label for line in lines_below for label in _words(line, "," in line)[:1]}
    headings = []
    for word in words:
        cuts = range(1, min(len(word), _LONGEST_LABEL))
        cut = next((n for n in cuts if word[:n] in labels and word[n:] in labels), None)
        if word in labels:
            headings.append(word)
        else:
            headings += [word[:cut], word[cut:]] if cut else _HEADING_START.split(word)
    return headings


def _cells(words: list[str]) -> list[str]:
    pairs = ((word, _TWO_CELLS.fullmatch(word)) for word in words)
    return [cell for word, two in pairs for cell in (two.groups() if two else [word])]


def _read_rows(
    lines: list[str], start: int, commas: bool, labels: list[str], width: int
) -> list[_Row]:
    rows: dict[str, _Row] = {}
    for number, line in enumerate(lines[start + 1 :], start + 2):
        label, *words = _words(line.upper(), commas) or [""]
        if label.startswith("LEGEND"):
            break
        if not _DEVICE.fullmatch(label):
            continue
        if label not in labels:
            raise ValueError(f"line {number}: {label} has a row but no column")
        if label in rows:
            raise ValueError(f"line {number}: {label} has a second row; give one node's matrix")
        words = _cells(words)
        if len(words) < width:
            raise ValueError(f"line {number}: {label} has {len(words)} cells for {width} columns")
        rows[label] = _Row(number, words[:width], words[width:])
    for label in labels:
        if label not in rows:
            raise ValueError(f"{label} has a column but no row")
    return [rows[label] for label in labels]


def _check_cells(rows: list[_Row], devices: list[int], columns: list[str]) -> None:
    for row, own in zip(rows, devices, strict=True):
        for other_row, other in zip(rows, devices, strict=True):
            cell, mirror = row.cells[other], other_row.cells[own]
            if own == other:
                problem = "" if cell == "X" else "expected X"
            elif cell_weight(cell) is None:
                problem = "expected NV<n>, ICN<n>, PIX, PXB, PHB, NODE or SYS"
            elif cell_weight(mirror) not in (None, cell_weight(cell)):
                problem = f"line {other_row.line} has {mirror} for the same pair"
            else:
                continue
            if problem:
                pair = f"{columns[own]} to {columns[other]}"
                raise ValueError(f"line {row.line}: {pair} is {excerpt(cell)}; {problem}")


def _affinities(rows: list[_Row], position: int) -> tuple[str, ...]:
    found = tuple("".join(row.affinity[position : position + 1]) for row in rows)
    return found if all(map(_CPU_LIST.fullmatch, found)) else ()
