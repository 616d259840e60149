"""Verifies a journal: in a file, or on the topics together with what was read and published."""
