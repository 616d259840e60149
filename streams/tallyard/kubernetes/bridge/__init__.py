"""The bridge between a live cluster and a pool.

It keeps no state of its own. It follows the cluster's objects and the pool's journal, tells the
pool whatever differs (`supply`, `claims`), and carries out what the ledger has granted (`steps`).
So it can be killed anywhere: the next one starts from the same two sources.
"""
