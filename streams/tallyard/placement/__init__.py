"""Which node, and which of its devices. Nothing here changes the ledger."""


def warm_up() -> None:
    """Compiles every kernel, or loads it from the cache, so that no round has to."""
    from tallyard import compiling
    from tallyard.placement.backlog import plans, selection  # noqa: F401
    from tallyard.placement.kernels import search, sets, waste  # noqa: F401

    compiling.compile_all()
