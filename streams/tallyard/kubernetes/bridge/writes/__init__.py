"""What the bridge writes to the cluster."""
