"""What the bridge does for pods that the pool leaves waiting."""
