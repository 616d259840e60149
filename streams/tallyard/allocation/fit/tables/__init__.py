"""Copies of the ledger in the tables that the backlog kernels read. They hold caches only."""
