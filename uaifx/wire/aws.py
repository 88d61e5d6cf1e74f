"""Signing and framing for AWS. It stands apart so that other programs need not import it."""

from ._aws_auth import AwsAuth
from ._aws_region import REGION_PATTERN as REGION_PATTERN
from ._aws_region import configured_region as configured_region
from ._event_stream import AwsEventStream

__all__ = ["AwsAuth", "AwsEventStream"]
