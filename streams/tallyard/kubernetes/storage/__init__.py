"""Where a pod's volumes let it run, and which volumes its claims get."""
