"""Submits jobs and follows them, with nothing but claims and the journal."""
