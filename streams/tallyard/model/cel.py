"""Device selectors in CEL. Only this module touches the CEL library, and only once it is needed."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import msgspec

from tallyard.model.cel_cost import worst_cost
from tallyard.model.cel_functions import FUNCTIONS, quantity, semver
from tallyard.model.structured import Attribute, Device
from tallyard.model.values import excerpt

MAX_COST = 5_000_000
"""Above Kubernetes' million, since our estimate is the coarser of the two."""

_EXTENSIONS = ("optional", "bindings", "strings", "lists", "sets", "two-var-comprehensions")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"', re.DOTALL)
_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$")
_LOOP = re.compile(r"\.\s*(all|exists|exists_one|existsOne|filter|map|transform\w+)\s*\(")
_MOST_UNKNOWN_DOMAINS = 32


def problem(expression: str) -> str | None:
    """Why this cannot be a selector."""
    program = _compile(expression)
    return program if isinstance(program, str) else None


def facts(driver: str, device: Device) -> bytes:
    """All that a selector can see of a device. Devices with equal facts are evaluated once."""
    variable: dict[str, Any] = {"driver": driver, "attributes": {}, "capacity": {}}
    variable["allowMultipleAllocations"] = device.shared
    values = [("attributes", name, _plain(value)) for name, value in device.attributes.items()]
    values += [("capacity", name, quantity(amount)) for name, amount in device.capacity.items()]
    for group, name, value in sorted(values, key=lambda entry: entry[:2]):
        domain, short = name.split("/", 1) if "/" in name else (driver, name)
        variable[group].setdefault(domain, {})[short] = value
    return msgspec.json.encode(variable)


@lru_cache(maxsize=2**17)
def verdict(expression: str, device_facts: bytes) -> bool | str:
    """Whether the device is selected, or the error as text."""
    program = _compile(expression)
    if isinstance(program, str):
        return program
    found = _evaluate(program, device_facts)
    if isinstance(found, str) and _LOOP.search(expression):
        # Which of several errors a loop over a map meets first differs between processes.
        return "a key is missing, a value is wrong, or its loops take too many steps"
    return found


def _evaluate(program: Any, device_facts: bytes) -> bool | str:
    device = msgspec.json.decode(device_facts)
    added: set[str] = set()
    while True:
        try:
            result = program.eval(data={"device": device})
        except RuntimeError as error:
            return _tidy(str(error))
        kind = result.type().name()
        if kind != "ERROR":
            return bool(result.value()) if kind == "BOOL" else f"it gave a {kind}, not a BOOL"
        missing = _MISSING_KEY.search(result.value())
        if missing is None:
            return _tidy(result.value())
        # An unknown domain is an empty map in Kubernetes. The library's maps have no default, so
        # the key is added as a domain; if it is missed again, it was not one.
        key = missing[1]
        if key in added or len(added) == _MOST_UNKNOWN_DOMAINS:
            return f"no such key: {excerpt(key)}"
        added.add(key)
        device["attributes"].setdefault(key, {})
        device["capacity"].setdefault(key, {})


def _plain(value: Attribute) -> object:
    if value.version is not None:
        return semver(value.version)
    return next(part for part in (value.integer, value.boolean, value.string) if part is not None)


def _tidy(message: str) -> str:
    return _STATUS.sub("", message.partition("\n")[0])[:200]


@lru_cache(maxsize=4096)
def _compile(expression: str) -> Any:
    """A program, or why there is none."""
    try:
        program = _environment().compile(expression)
        cost = worst_cost(program.serialize())
    except (RuntimeError, TypeError, ValueError) as error:
        return f"it does not compile: {_tidy(str(error))}"
    if (kind := program.return_type().name()) not in ("BOOL", "DYN"):
        return f"it gives a {kind}, not a BOOL"
    return program if cost <= MAX_COST else f"it could cost more than the limit of {MAX_COST}"


@cache
def _library() -> Any:
    return import_module("cel_expr_python.cel")


def _config(*extensions: str) -> Any:
    return _library().NewEnvConfigFromYaml(
        "extensions:\n" + "".join(f"- name: {name}\n" for name in extensions)
    )


@cache
def _environment() -> Any:
    cel = _library()
    types = {name: getattr(cel.Type, name.upper()) for name in ("bool", "int", "double", "string")}
    types["dyn"], types["list"] = cel.Type.DYN, cel.Type.List(cel.Type.DYN)
    types["boxed"] = cel.Type.Map(cel.Type.STRING, cel.Type.STRING)
    overloads: dict[str, list[Any]] = {}
    for signature, implementation in (FUNCTIONS | _regular_expressions()).items():
        name, *parameters, result = re.findall(r"\w+", signature)
        overloads.setdefault(name, []).append(
            cel.Overload(
                "_".join(["tallyard", name, *parameters]),
                return_type=types[result],
                parameters=[types[parameter] for parameter in parameters],
                is_member=signature.startswith("."),
                impl=implementation,
            )
        )
    return cel.NewEnv(
        config=_config(*_EXTENSIONS),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _regular_expressions() -> dict[str, Callable[..., Any]]:
    """`find` and `findAll` on the library's RE2, since Python's `re` can take exponential time."""
    cel = _library()
    variables = {"text": cel.Type.STRING, "pattern": cel.Type.STRING}
    environment = cel.NewEnv(config=_config("optional", "regex"), variables=variables)
    extract = environment.compile("regex.extractAll(text, pattern)")

    def find_all(text: str, pattern: str, most: int = -1) -> list[str]:
        result = extract.eval(data={"text": text, "pattern": _without_captures(pattern)})
        if result.type().name() == "ERROR":
            raise ValueError(_tidy(result.value()))
        found: list[str] = result.plain_value()
        return found if most < 0 else found[:most]

    return {
        ".find(string,string) string": lambda text, pattern: "".join(find_all(text, pattern, 1)),
        ".findAll(string,string) list": find_all,
        ".findAll(string,string,int) list": find_all,
    }


def _without_captures(pattern: str) -> str:
    """`extractAll` gives a group if there is one, where Kubernetes gives the whole match."""
    tokens = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?P?<\w+>|(?!\?)))"
    return re.sub(tokens, lambda token: "(?:" if token[1] else token[0], pattern)
