"""Kernels over a full pool: which waiting claim could start, whom it could revoke, and when."""
