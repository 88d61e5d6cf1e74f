"""The subcommands. Each is a function of its own name, from the arguments to an exit status."""
