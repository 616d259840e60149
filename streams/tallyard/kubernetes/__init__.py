"""Kubernetes objects as events, and the bridge to a live cluster."""
