"""Signing and framing for AWS. It stands apart so that other programs need not import it."""

from ._auth import AwsAuth
from ._event_stream import AwsEventStream

__all__ = ["AwsAuth", "AwsEventStream"]
