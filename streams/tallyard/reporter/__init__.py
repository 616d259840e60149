"""`tallyard node`: reports one machine to a pool, and runs the claims that are bound to it."""
