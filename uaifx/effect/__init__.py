"""Requirements, scope and laziness for Trio code. Knows nothing of models."""

from ._context import Context
from ._effect import Effect, effect, gather, race
from ._env import Binding, Env, Policy, service
from ._layer import Layer, layer
from ._nursery import open_plain_nursery
from ._producer import Emit, Events, open_producer
from ._requirements import (
    MissingRequirement,
    Requirements,
)
from ._schedule import Schedule
from ._scope import RELEASE_GRACE, ScopeCancelled
from ._secret import Secret
from ._stream import Stream, merge, stream

__all__ = [
    "RELEASE_GRACE",
    "Binding",
    "Context",
    "Effect",
    "Emit",
    "Env",
    "Events",
    "Layer",
    "MissingRequirement",
    "Policy",
    "Requirements",
    "Schedule",
    "ScopeCancelled",
    "Secret",
    "Stream",
    "effect",
    "gather",
    "layer",
    "merge",
    "open_plain_nursery",
    "open_producer",
    "race",
    "service",
    "stream",
]
