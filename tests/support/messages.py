"""Seeded, valid messages of every kind, drawn from the model's types so new fields are covered."""

from contextlib import suppress

import msgspec
from msgspec import inspect

from tallyard.model.record import FORMAT_VERSION, Record, chain_hash
from tallyard.model.resources import decode_hook

WORDS = ["a", "default", "*", "eng/ml", "example.com/numa", "1.2.3", "2", "节点-é", "x" * 70, ""]
NUMBERS = [0, 1, 2, -1, 63, 64, 300, 5000, 2**31 - 1, 2**53 - 1, -(2**63), 2**63 - 1]
RESOURCES = [
    {},
    {"cpu": 2},
    {"cpu": 0.5, "memory": "16Gi"},
    {"memory": "1234567890123456.789", "disk": 0},
    {"cpu": 8, "nvidia.com/gpu": 2, "ports": [[80, 80], [31000, 32000]]},
    "cpus:4; mem:2929",
]


def sample(kind, random):
    """A value of one of the model's classes."""
    return _struct(inspect.type_info(kind), random)


def sample_record(random):
    record = msgspec.structs.replace(sample(Record, random), format=FORMAT_VERSION)
    return msgspec.structs.replace(record, hash=chain_hash("", record))


def _struct(kind, random):
    for _ in range(5000):
        share = random.random()
        chosen = [field for field in kind.fields if field.required or random.random() < share]
        with suppress(ValueError):
            return kind.cls(**{field.name: _value(field.type, random) for field in chosen})
    raise AssertionError(f"found no valid {kind.cls.__name__}; add words or numbers that suit it")


def _value(kind, random):
    match kind:
        case inspect.StructType():
            return _struct(kind, random)
        case inspect.UnionType(types=parts):
            return _value(random.choice(parts), random)
        case inspect.VarTupleType(item_type=item, min_length=least):
            return tuple(_value(item, random) for _ in range(random.randint(least or 0, 3)))
        case inspect.TupleType(item_types=items):
            return tuple(_value(item, random) for item in items)
        case inspect.DictType(value_type=inspect.AnyType()):
            return random.choice(RESOURCES[:3])
        case inspect.DictType(key_type=key, value_type=item):
            return {_value(key, random): _value(item, random) for _ in range(random.randint(0, 2))}
        case inspect.CustomType(cls=cls):
            return decode_hook(cls, random.choice(RESOURCES))
    return random.choice(_scalars(kind))


def _scalars(kind):
    match kind:
        case inspect.LiteralType(values=values):
            return [_copy(value) for value in values]
        case inspect.StrType(min_length=least, max_length=most):
            return [_copy(word) for word in WORDS if (least or 0) <= len(word) <= (most or 99)]
        case inspect.IntType():
            return [number for number in NUMBERS if _within(number, kind)]
        case inspect.FloatType():
            return [number for number in (0.5, 0.9, 1.0, 1e-3, 2.0) if _within(number, kind)]
        case inspect.BoolType():
            return [True, False]
    return [None]


def _copy(word):
    """Equal to a default but another object, as text from a producer is."""
    return word.encode().decode() if isinstance(word, str) else word


def _within(number, kind):
    return (
        (kind.ge is None or number >= kind.ge)
        and (kind.gt is None or number > kind.gt)
        and (kind.le is None or number <= kind.le)
        and (kind.lt is None or number < kind.lt)
    )
