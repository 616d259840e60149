"""The read-only web console: it follows the journal, and needs no worker."""
