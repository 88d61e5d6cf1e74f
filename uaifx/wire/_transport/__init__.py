"""Carries bytes to a server and back. Knows nothing of providers."""
