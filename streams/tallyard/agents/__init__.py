"""The worker: a Faust agent, and for each partition an owner that decides and commits."""
