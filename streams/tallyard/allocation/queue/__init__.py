"""Who is tried next. It holds caches only."""
