"""Optional parts. `local`, `mcp` and `temporal` need an extra, but only once they are used."""
