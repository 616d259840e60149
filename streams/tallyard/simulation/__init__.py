"""The engine with no broker."""
