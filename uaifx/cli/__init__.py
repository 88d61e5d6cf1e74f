"""The `uaifx` command."""
