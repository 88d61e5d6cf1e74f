"""The simulator: it searches for the run that breaks a scenario's invariants.

`_search` tries many examples. An `Example` is one go at the scenario, and every choice in it comes
from a plan (`_plan`), which is what is shrunk, printed and replayed. The choices are made by
`_explorer` (which calls), `_waits` (how long, and whether I/O fails), `_model` (provider faults),
`_people` (answers) and `_runs` (cancellations and crashes). `_judge` keeps what is wrong.
"""

from ._search import ScenarioFailed, simulate
from ._simulation import Simulation

__all__ = ["ScenarioFailed", "Simulation", "simulate"]
