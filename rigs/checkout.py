"""Where the checkout is, and the command that runs its Tallyard."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TALLYARD = [sys.executable, "-m", "tallyard"]
