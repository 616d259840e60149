"""The `tallyard` command."""
