"""Requirements, scope and laziness for Trio code. Knows nothing of models."""

from ._context import Context
from ._effect import Effect, effect, gather, race
from ._env import Binding, Env, Policy, service
from ._layer import Layer, layer
from ._nursery import leaves, open_plain_nursery
from ._producer import Emit, Events, open_producer
from ._requirements import (
    MissingRequirement,
    Requirements,
    annotation_of,
    declared_services,
    signature_of,
)
from ._schedule import Schedule
from ._scope import RELEASE_GRACE, Scope, ScopeCancelled, open_scope
from ._secret import Secret
from ._stream import Stream, merge, stream
from ._window import RateWindow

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
    "RateWindow",
    "Requirements",
    "Schedule",
    "Scope",
    "ScopeCancelled",
    "Secret",
    "Stream",
    "annotation_of",
    "declared_services",
    "effect",
    "gather",
    "layer",
    "leaves",
    "merge",
    "open_plain_nursery",
    "open_producer",
    "open_scope",
    "race",
    "service",
    "signature_of",
    "stream",
]
