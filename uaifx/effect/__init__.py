"""Requirements, scope and laziness for Trio code. Knows nothing of models."""

from ._context import Context
from ._effect import Effect, effect, gather, race
from ._env import Binding, Env, Policy, service
from ._layer import Layer, layer
from ._nursery import leaves as leaves
from ._nursery import open_plain_nursery
from ._producer import Emit, Events, open_producer
from ._requirements import (
    MissingRequirement,
    Requirements,
)
from ._requirements import annotation_of as annotation_of
from ._requirements import declared_services as declared_services
from ._requirements import signature_of as signature_of
from ._schedule import Schedule
from ._scope import RELEASE_GRACE, ScopeCancelled
from ._scope import Scope as Scope
from ._scope import open_scope as open_scope
from ._secret import Secret
from ._stream import Stream, merge, stream
from ._window import RateWindow as RateWindow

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
