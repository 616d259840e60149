"""A pool's state, how each message changes it, its invariants and its snapshots."""
