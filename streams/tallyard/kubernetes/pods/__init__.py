"""A Pod as a claim."""
