"""The compiled loops. They use integers only, so every processor gives the same answers."""
