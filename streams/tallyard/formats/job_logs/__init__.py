"""Batch systems' logs of past jobs: Slurm's `sacct`, and the Standard Workload Format."""
