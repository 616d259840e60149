"""Finds accelerators, their wiring and their health, by asking the vendor's tool."""

import logging
import shutil
import subprocess
from typing import NamedTuple

from tallyard.model.topology import Wiring

log = logging.getLogger(__name__)

_PATIENCE_S = 20
_NOT_FOUND, _FELL_OFF_THE_BUS = 6, 15
"""nvidia-smi's exit statuses for no such device, and for one that can no longer be reached."""
_MIG = "mig.mode.current"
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

    def all_failed(self) -> "Devices":
        return self._replace(cards=tuple(card._replace(healthy=False) for card in self.cards))


class _Answer(NamedTuple):
    status: int | None
    """None if the tool hung or could not be run."""
    text: str
    cards: dict[str, Card]


class Probe:
    """A card that vanishes keeps its number and is unhealthy, so its claims are revoked."""

    def __init__(self, vendor: Vendor, known: Devices | None) -> None:
        self.vendor = vendor
        self._fields: tuple[str, ...] = ()
        self._partitioned: set[str] = set()
        """Cards in MIG mode. Nothing can run on one as a whole, so it is left out."""
        self.found = known if known and known.resource == vendor.resource else None
        self.trouble: str | None = None
        """Why the tool showed no card at the last look, unless it said that there is none."""

    def look(self) -> None:
        before, cards = set(self._partitioned), self._list()
        known = self.found.cards if self.found else ()
        whole = tuple(sorted(card for card in cards.values() if card.uuid not in self._partitioned))
        for uuid in sorted(self._partitioned - before):
            log.warning("%s is in MIG mode, and is not offered", uuid)
        named = {card.uuid for card in known}
        if {card.uuid for card in whole} - named or named & self._partitioned:
            self.found = Devices(self.vendor.resource, whole, self._wiring(cards, whole))
        elif self.found:
            self.found = self.found._replace(cards=self._follow(known, cards))

    def _list(self) -> dict[str, Card]:
        answer = self._query(self._fields or _IDENTITY)
        if answer.cards and not self._fields:
            # One field that a driver does not know fails the whole query.
            known = (field for field in (*_FAULTS, _MIG) if self._query((*_IDENTITY, field)).cards)
            self._fields = (*_IDENTITY, *known)
            answer = self._query(self._fields)
        self.trouble = None
        if not answer.cards and answer.status not in (0, _NOT_FOUND):
            how = "did not answer" if answer.status is None else f"ended with {answer.status}"
            self.trouble = f"{self.vendor.tool} {how}: {' '.join(answer.text.split())[:200]}"
        return answer.cards

    def _follow(self, known: tuple[Card, ...], cards: dict[str, Card]) -> tuple[Card, ...]:
        lost = set()
        for card in known:
            # One dead card can fail the query for all, so each missing one is asked for alone.
            if card.uuid not in cards:
                status, _, alone = self._query(self._fields or _IDENTITY, f"--id={card.uuid}")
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

    def _query(self, fields: tuple[str, ...], *more: str) -> _Answer:
        question = f"{self.vendor.query}={','.join(fields)}"
        status, text = self._ask(question, "--format=csv,noheader,nounits", *more)
        cards = {}
        for line in text.splitlines():
            cells = [cell.strip() for cell in line.split(",")]
            if len(cells) == len(fields) and cells[0].isdecimal() and cells[1][:1].isalnum():
                cards[cells[1]] = Card(int(cells[0]), cells[1], not any(map(_is_fault, cells[2:])))
                if fields[-1] == _MIG:
                    is_on = cells[-1].lower() == "enabled"
                    (self._partitioned.add if is_on else self._partitioned.discard)(cells[1])
        return _Answer(status, text, cards)

    def _wiring(self, cards: dict[str, Card], whole: tuple[Card, ...]) -> Wiring:
        listed, names = sorted(cards.values()), tuple(card.uuid for card in whole)
        wiring = Wiring(text=self._ask("topo", "-m")[1], names=tuple(c.uuid for c in listed))
        try:
            wiring.check(len(listed))
        except ValueError as error:
            log.warning("`%s topo -m` is not used: %s", self.vendor.tool, error)
            return Wiring(names=names)
        if len(whole) == len(listed):
            return wiring
        kept, layout = list(map(listed.index, whole)), wiring.layout
        links = tuple(tuple(layout.graph.weights[a][b] for b in kept) for a in kept)
        numa = tuple(layout.numa[number] for number in kept) if layout.numa else ()
        return Wiring(links=links, numa=numa, names=names)

    def _ask(self, *arguments: str) -> tuple[int | None, str]:
        try:
            done = subprocess.run(
                [self.vendor.tool, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return None, str(error)
        return done.returncode, (done.stdout or done.stderr).decode(errors="replace")


class Detector:
    """Stays with the first vendor whose tool shows a device."""

    def __init__(self, known: Devices | None = None, rebooted: bool = False) -> None:
        """`known` is what an earlier agent found, so that a card lost since then is missed.

        A machine that has rebooted may have been rebuilt, so it counts only while the tool fails.
        """
        self._probes = [
            Probe(vendor, None if rebooted else known)
            for vendor in VENDORS
            if shutil.which(vendor.tool) or (known and known.resource == vendor.resource)
        ]
        self._before_reboot = known if rebooted else None

    @property
    def troubles(self) -> dict[str, str]:
        """By resource, why its tool failed at the last look."""
        return {probe.vendor.resource: probe.trouble for probe in self._probes if probe.trouble}

    def look(self) -> Devices | None:
        for probe in self._probes:
            probe.look()
            if probe.found:
                self._probes = [probe]
                return probe.found
        if self._before_reboot and self._before_reboot.resource in self.troubles:
            return self._before_reboot.all_failed()
        return None


def _is_fault(cell: str) -> bool:
    if cell.isdecimal():
        return int(cell) > 0
    return cell.lower() == "yes" or any(word in cell.lower() for word in _FAULT_WORDS)
