"""Durable agents on Temporal: a run is a workflow, and each turn and call is an activity.

`connect` needs the `temporal` extra; importing this package does not.
"""

from ._agents import DurableAgents, durable
from ._connection import DEFAULT_TASK_QUEUE, Temporal, connect
from ._errors import DurableError, RunExists, RunNotFound
from ._log import DurableEvent
from ._run import DurableRun

__all__ = [
    "DEFAULT_TASK_QUEUE",
    "DurableAgents",
    "DurableError",
    "DurableEvent",
    "DurableRun",
    "RunExists",
    "RunNotFound",
    "Temporal",
    "connect",
    "durable",
]
