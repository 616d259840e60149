"""Dynamic Resource Allocation, and shared cards, as structured devices."""
