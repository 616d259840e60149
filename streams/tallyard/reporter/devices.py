"""Finds accelerators, their wiring and their health, by asking the vendor's tool."""

import logging
import shutil
import subprocess
from typing import NamedTuple

from tallyard.model.topology import Wiring

log = logging.getLogger(__name__)

_PATIENCE_S = 20
_FELL_OFF_THE_BUS = 15
"""nvidia-smi's exit status for a device that can no longer be reached."""
_IDENTITY = ("index", "uuid")
_FAULTS = ("ecc.errors.uncorrected.volatile.total", "remapped_rows.failure")
_FAULT_WORDS = ("lost", "requires reset", "unknown error")


class Vendor(NamedTuple):
    tool: str
    query: str
    resource: str


# The PPU's comes first, since its SDK may bring an `nvidia-smi` that shows the same cards.
VENDORS = (
    Vendor("ppu-smi", "--query-ppu", "alibabacloud.com/ppu"),
    Vendor("nvidia-smi", "--query-gpu", "nvidia.com/gpu"),
)


class Card(NamedTuple):
    position: int
    """The tool's own index, which may skip numbers."""
    uuid: str
    healthy: bool


class Devices(NamedTuple):
    resource: str
    cards: tuple[Card, ...]
    wiring: Wiring


class Probe:
    """A card that vanishes keeps its number and is unhealthy, so its claims are revoked."""

    def __init__(self, vendor: Vendor, known: Devices | None) -> None:
        self._vendor = vendor
        self._fields: tuple[str, ...] = ()
        self.found = known if known and known.resource == vendor.resource else None

    def look(self) -> None:
        cards = self._list()
        known = self.found.cards if self.found else ()
        if cards.keys() - {card.uuid for card in known}:
            ordered = tuple(sorted(cards.values()))
            self.found = Devices(self._vendor.resource, ordered, self._wiring(ordered))
        elif self.found:
            self.found = self.found._replace(cards=self._follow(known, cards))

    def _list(self) -> dict[str, Card]:
        if self._fields:
            return self._query(self._fields)[1]
        if not self._query(_IDENTITY)[1]:
            return {}
        # One field that a driver does not know fails the whole query.
        self._fields = (*_IDENTITY, *(f for f in _FAULTS if self._query((*_IDENTITY, f))[1]))
        return self._query(self._fields)[1]

    def _follow(self, known: tuple[Card, ...], cards: dict[str, Card]) -> tuple[Card, ...]:
        lost = set()
        for card in known:
            # One dead card can fail the query for all, so each missing one is asked for alone.
            if card.uuid not in cards:
                status, alone = self._query(self._fields or _IDENTITY, f"--id={card.uuid}")
                if status is None:
                    return known
                # Asked for its identity only, it has said nothing of its health.
                cards |= alone if self._fields else dict.fromkeys(alone, card)
                if status == _FELL_OFF_THE_BUS:
                    lost.add(card.uuid)
        # If none answers, the fault is more likely the tool's, and that must not evict anything.
        return tuple(
            cards.get(card.uuid)
            or card._replace(healthy=card.healthy and not cards and card.uuid not in lost)
            for card in known
        )

    def _query(self, fields: tuple[str, ...], *more: str) -> tuple[int | None, dict[str, Card]]:
        question = f"{self._vendor.query}={','.join(fields)}"
        status, text = self._ask(question, "--format=csv,noheader,nounits", *more)
        cards = {}
        for line in text.splitlines():
            cells = [cell.strip() for cell in line.split(",")]
            if len(cells) == len(fields) and cells[0].isdecimal() and cells[1][:1].isalnum():
                cards[cells[1]] = Card(int(cells[0]), cells[1], not any(map(_is_fault, cells[2:])))
        return status, cards

    def _wiring(self, cards: tuple[Card, ...]) -> Wiring:
        names = tuple(card.uuid for card in cards)
        wiring = Wiring(text=self._ask("topo", "-m")[1], names=names)
        try:
            wiring.check(len(cards))
        except ValueError as error:
            log.warning("`%s topo -m` is not used: %s", self._vendor.tool, error)
            return Wiring(names=names)
        return wiring

    def _ask(self, *arguments: str) -> tuple[int | None, str]:
        try:
            done = subprocess.run(
                [self._vendor.tool, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            log.warning("%s did not answer: %s", self._vendor.tool, error)
            return None, ""
        return done.returncode, done.stdout.decode(errors="replace")


class Detector:
    """Stays with the first vendor whose tool shows a device."""

    def __init__(self, known: Devices | None = None) -> None:
        """`known` is what an earlier agent found, so that a card lost since then is missed."""
        self._probes = [Probe(vendor, known) for vendor in VENDORS if shutil.which(vendor.tool)]

    def look(self) -> Devices | None:
        for probe in self._probes:
            probe.look()
            if probe.found:
                self._probes = [probe]
                return probe.found
        return None


def _is_fault(cell: str) -> bool:
    if cell.isdecimal():
        return int(cell) > 0
    return cell.lower() == "yes" or any(word in cell.lower() for word in _FAULT_WORDS)
