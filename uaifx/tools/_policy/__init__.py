"""Who may call what, and what a person is asked. These are values; nothing here runs a call."""
