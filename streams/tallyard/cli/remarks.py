"""Remarks for people. Apart from `output`, which is slow to import."""

import sys

from tallyard.formats.human import plain


def say(message: str) -> None:
    print(f"tallyard: {plain(message)}", file=sys.stderr, flush=True)
