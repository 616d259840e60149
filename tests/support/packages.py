"""Makes an example package look installed."""

import tomllib
from contextlib import contextmanager

from tallyard.plugins import load_extension


@contextmanager
def as_installed(example, folder, monkeypatch, further_points):
    """Writes the metadata that an installer would, and yields a PYTHONPATH that finds it."""
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    info = folder / f"site/{project['name'].replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{n} = {to}" for n, to in (points | further_points).items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    for path in (info.parent, example):
        monkeypatch.syspath_prepend(path)
    load_extension.cache_clear()
    yield f"{info.parent}:{example}"
    load_extension.cache_clear()
