"""The views of `tallyard.history`, drawn for a terminal."""
