"""Who goes next: shares, quota, offers, revocation, gangs and the life cycle."""
