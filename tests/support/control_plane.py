"""A real Kubernetes control plane for tests."""

from rigs.kubernetes.control_plane import PROGRAMS, ControlPlane
from tests.support.needs import program


def control_plane(**options):
    """A `ControlPlane`, not started yet. Skips the test if its programs are missing."""
    for name in PROGRAMS:
        program(name)
    return ControlPlane(**options)
