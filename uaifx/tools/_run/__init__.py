"""How calls are run. `_call.py` has the theory of operation."""
