"""Joins an adapter to a transport: turns, other requests, and WebSockets."""
