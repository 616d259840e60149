"""Objects that come from files, and have never been in a cluster."""
