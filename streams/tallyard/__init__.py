"""A scheduler for accelerator clusters in which every decision can be replayed."""
