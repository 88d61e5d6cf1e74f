"""Optional parts. Each needs an extra, which it imports only when it is used."""
