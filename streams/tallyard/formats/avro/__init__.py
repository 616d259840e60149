"""Avro: a compiled codec for our own schemas, and the `avro` library for all others."""
