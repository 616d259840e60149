"""Where a gang could go: now, later, or after victims. It answers, and emits nothing."""
