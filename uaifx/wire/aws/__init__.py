"""Signing and framing for AWS. It stands apart so that other programs need not import it."""

from ._auth import AwsAuth
from ._event_stream import AwsEventStream
from ._region import REGION_PATTERN as REGION_PATTERN
from ._region import configured_region as configured_region

__all__ = ["AwsAuth", "AwsEventStream"]
