"""The public surface is what surface.txt lists. Lines may be added to it, and never taken out."""

import inspect
from importlib import import_module
from pathlib import Path

from tallyard.cli import catalog
from tallyard.console.api import Api

MODULES = ("tallyard.client", "tallyard.plugins", "tallyard.oversubscription")
INTERNAL = {
    "CommandStream": "__init__ next_fetched",
    "Connection": "topic sender_topic addresses client_settings started start explained",
    "Oversubscription": "fixed_supply covered",
}
"""Methods that other modules of the package call. They are not promised."""


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return ", ".join(each.name for each in found if each.name != "self")


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            kind, title = getattr(module, name), f"{module.__name__}.{name}"
            yield title
            fields = [*inspect.get_annotations(kind)]
            yield from (f"{title}.{field}" for field in fields if not field.startswith("_"))
            for member, value in vars(kind).items():
                is_public = not member.startswith("_") or (member == "__init__" and not fields)
                is_public &= member not in INTERNAL.get(name, "").split()
                if is_public and inspect.isfunction(value) and value.__module__ != "typing":
                    yield f"{title}.{member}({parameters(value)})"


def surface():
    yield from python_names()
    for words, command in catalog.every_command().items():
        flags = sorted(f"--{key}" for key in catalog.options(command))
        yield from (" ".join(("tallyard", *words, flag)) for flag in flags)
    yield from (f"GET {route.path}" for route in Api(None, None).routes())


def test_the_surface_is_as_listed():
    listed = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    assert sorted(listed - set(surface())) == [], "these were promised"
    assert sorted(set(surface()) - listed) == [], "list these, or keep them private"
