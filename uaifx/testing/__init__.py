"""Tests for agents, tools and adapters. `simulate`, `strategies` and `laws` need Hypothesis."""

import importlib
from typing import TYPE_CHECKING

from ._recording import RecordingMismatch
from ._scripted import Reply, ScriptedModel

if TYPE_CHECKING:
    from ._anywhere import PromiseBroken, Report, Trial, check_cancel_anywhere
    from ._faults import Cut, Fault, FaultyTransport, Refuse, Reset, Stall
    from ._recorder import Recorder
    from ._server import ScriptedServer
    from ._simulation import ScenarioFailed, Simulation, simulate
else:
    # These are slow to import.
    _LAZY = {
        "._anywhere": ("PromiseBroken", "Report", "Trial", "check_cancel_anywhere"),
        "._faults": ("Cut", "Fault", "FaultyTransport", "Refuse", "Reset", "Stall"),
        "._recorder": ("Recorder",),
        "._server": ("ScriptedServer",),
        "._simulation": ("ScenarioFailed", "Simulation", "simulate"),
    }

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Cut",
    "Fault",
    "FaultyTransport",
    "PromiseBroken",
    "Recorder",
    "RecordingMismatch",
    "Refuse",
    "Reply",
    "Report",
    "Reset",
    "ScenarioFailed",
    "ScriptedModel",
    "ScriptedServer",
    "Simulation",
    "Stall",
    "Trial",
    "check_cancel_anywhere",
    "simulate",
]
