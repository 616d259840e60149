"""Questions about a pool, now or in the past, answered from its journal."""
