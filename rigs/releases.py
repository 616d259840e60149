"""The first release, installed from its commit into the user's cache."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rigs.checkout import ROOT
from tallyard.audit.releases import ENGINES


class NotInCheckout(Exception):
    pass


def first_release_environment():
    """For `python -m tallyard` and programs that import it. It shares today's dependencies."""
    commit = ENGINES[1].commit
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tallyard"
    if not (site := cache / f"release-{commit[:7]}").is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            source = Path(work, "source.tar")
            if subprocess.run(["git", "archive", "-o", source, commit], cwd=ROOT).returncode:
                raise NotInCheckout(f"needs a git checkout that has the commit {commit}")
            install = ["install", "--quiet", "--no-deps", "--target", f"{work}/site", source]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True)
            with suppress(OSError):  # Another process may have got there first.
                Path(work, "site").rename(site)
    return os.environ | {"PYTHONPATH": str(site)}
