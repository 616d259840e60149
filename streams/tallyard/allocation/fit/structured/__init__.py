"""Chooses structured devices, accepting the nodes that kube-scheduler 1.34 would accept."""

from tallyard.allocation.fit.structured.solver import DeviceSolver, Unsolvable

__all__ = ["DeviceSolver", "Unsolvable"]
