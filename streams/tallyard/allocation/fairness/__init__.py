"""Who may have what: shares, guarantees, limits and the right to revoke."""
