"""Sets of resources. Equal sets are one object, so comparing and hashing them is free."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from tallyard.model.interning import intern
from tallyard.model.mesos import mesos_items
from tallyard.model.ports import port_mask, port_ranges
from tallyard.model.quantities import MAX_AMOUNT, MAX_QUOTA, as_number, parse_amount
from tallyard.model.values import MAX_NAME_LENGTH, check_role, excerpt

MAX_RESOURCE_NAMES = 128
_SPELLINGS_KEPT = 4096

Amounts = dict[str, int]
"""Thousandths by resource name."""


class Resources:
    """Amounts in thousandths, in name order, and a mask of ports. Never changed once made."""

    __slots__ = ("__weakref__", "_json", "amounts", "items", "ports", "reserved")
    _interned: ClassVar[WeakValueDictionary[Any, Any]] = WeakValueDictionary()
    _spellings: ClassVar[dict[Any, Any]] = {}
    _keeps_zeros: ClassVar[bool] = False
    _most: ClassVar[int] = MAX_AMOUNT

    amounts: Amounts
    items: tuple[tuple[str, int], ...]
    ports: int
    reserved: tuple[tuple[str, "Resources"], ...]
    """Parts that a Mesos string marked with a role; `node_up` moves them to `reservations`."""
    _json: dict[str, Any] | None

    @classmethod
    def of(
        cls,
        amounts: Mapping[str, int],
        ports: int = 0,
        reserved: tuple[tuple[str, "Resources"], ...] = (),
    ) -> Self:
        """From thousandths. Amounts below zero are left out."""
        least = 0 if cls._keeps_zeros else 1
        items = tuple(sorted([item for item in amounts.items() if item[1] >= least]))
        key = (cls, items, ports, reserved)
        table: WeakValueDictionary[Any, Self] = cls._interned
        found = table.get(key)
        if found is None:
            made = object.__new__(cls)
            made.amounts, made.items, made.ports = dict(items), items, ports
            made.reserved, made._json = reserved, None
            found = intern(table, key, made)
        return found

    @classmethod
    def parse(cls, value: object) -> Self:
        """From a map of numbers and quantities, or a Mesos string. Raises ValueError."""
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict | str):
            raise ValueError('expected a map such as {"cpu": 2}, or a string such as "cpus:2"')
        # The types are in the key because True, 1 and 1.0 are equal.
        parts = (value,) if isinstance(value, str) else (*value.items(), *map(type, value.values()))
        try:
            found: Self | None = cls._spellings.get((cls, parts))
        except TypeError:
            return cls._read(value)
        if found is None:
            if len(cls._spellings) >= _SPELLINGS_KEPT:
                cls._spellings.clear()
            found = cls._spellings[cls, parts] = cls._read(value)
        return found

    @classmethod
    def _read(cls, value: dict[str, object] | str) -> Self:
        if isinstance(value, dict):
            return cls._add_up([(name, amount, 1) for name, amount in value.items()])
        by_role: dict[str, list[tuple[str, object, int]]] = {}
        for name, role, amount, unit in mesos_items(value):
            check_role(role)
            by_role.setdefault(role, []).append((name, amount, unit))
        total = cls._add_up(item for items in by_role.values() for item in items)
        roles = sorted(role for role in by_role if role != "*")
        reserved = tuple((role, Resources._add_up(by_role[role])) for role in roles)
        return cls.of(total.amounts, total.ports, reserved)

    @classmethod
    def _add_up(cls, items: Iterable[tuple[str, object, int]]) -> Self:
        amounts: Amounts = {}
        ports = 0
        for name, value, unit in items:
            if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
                raise ValueError(f"a resource's name has 1 to {MAX_NAME_LENGTH} characters")
            try:
                if name == "ports":
                    ports |= port_mask(value)
                else:
                    so_far = amounts.get(name, 0)
                    amounts[name] = so_far + parse_amount(value, cls._most - so_far, unit)
            except ValueError as error:
                raise ValueError(f"{excerpt(name)}: {error}") from None
            if len(amounts) > MAX_RESOURCE_NAMES:
                raise ValueError(f"at most {MAX_RESOURCE_NAMES} resources may be named")
        return cls.of(amounts, ports)

    def to_json(self) -> dict[str, Any]:
        """Numbers in base units. The map is shared: do not change it."""
        if self._json is None:
            form: dict[str, Any] = {name: as_number(amount) for name, amount in self.items}
            self._json = form | {"ports": port_ranges(self.ports)} if self.ports else form
        return self._json

    def __add__(self, other: "Resources") -> "Resources":
        amounts = dict(self.amounts)
        add_amounts(amounts, other.items)
        return Resources.of(amounts, self.ports | other.ports)

    def __sub__(self, other: "Resources") -> "Resources":
        """What is left, never below zero."""
        if other is NOTHING:
            return self
        amounts = dict(self.amounts)
        add_amounts(amounts, other.items, -1)
        return Resources.of(amounts, self.ports & ~other.ports)

    def __le__(self, other: "Resources") -> bool:
        return not self.ports & ~other.ports and fits_in(self.items, other.amounts)

    def __bool__(self) -> bool:
        return bool(self.items or self.ports)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.amounts, self.ports, self.reserved)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.to_json()})"


class Measures(Resources):
    """Limits, guarantees and measured use: here zero differs from absent, and sums are large."""

    __slots__ = ()
    _keeps_zeros = True
    _most = MAX_QUOTA

    @classmethod
    def parse(cls, value: object) -> Self:
        """Measurements never repeat, so their spellings are not remembered."""
        return cls._read(value) if isinstance(value, dict) else super().parse(value)


NOTHING = Resources.of({})
UNMEASURED = Measures.of({})


def add_amounts(total: Amounts, items: Iterable[tuple[str, int]], sign: int = 1) -> None:
    """Adds in place, and drops names that reach zero."""
    for name, amount in items:
        if result := total.get(name, 0) + sign * amount:
            total[name] = result
        else:
            total.pop(name, None)


def fits_in(items: Iterable[tuple[str, int]], available: Amounts) -> bool:
    for name, amount in items:  # noqa: SIM110 - a generator would double the cost of this hot loop
        if amount > available.get(name, 0):
            return False
    return True


def is_device_name(name: str) -> bool:
    return name.endswith(("/ppu", "/gpu"))


def refuse_reservations(resources: Resources, field: str) -> None:
    if resources.reserved:
        raise ValueError(f"{field}: only a node's resources may name a role, as in `cpus(ml):2`")


def decode_hook(kind: type, value: object) -> Resources:
    """Lets msgspec read `Resources` and `Measures`."""
    if issubclass(kind, Resources):
        return kind.parse(value)
    raise NotImplementedError(kind)


def encode_hook(value: object) -> dict[str, Any]:
    if isinstance(value, Resources):
        return value.to_json()
    raise NotImplementedError(type(value))
