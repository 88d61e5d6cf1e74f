"""The simulator: it searches for the run that breaks a scenario's invariants."""

# ruff: noqa: E402
from uaifx._extras import require_extra

require_extra("testing", "Simulation")

from ._search import ScenarioFailed, simulate
from ._simulation import Simulation

__all__ = ["ScenarioFailed", "Simulation", "simulate"]
