"""The API server: logging in, requests, watches and the Lease."""
