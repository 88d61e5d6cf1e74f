"""Amazon Bedrock's Converse API."""

from uaifx.wire import Endpoint
from uaifx.wire.aws import AwsAuth

from ._decoder import ConverseDecoder
from ._endpoint import RegionalAdapter, path, signing_region
from ._framing import EventsOrDocument
from ._protocol import Converse

BEDROCK = RegionalAdapter(
    "bedrock",
    protocol=Converse(),
    endpoint=Endpoint(None, path),
    auth=AwsAuth("bedrock", signing_region, ("AWS_BEARER_TOKEN_BEDROCK",)),
    framing=EventsOrDocument,
)

__all__ = ["BEDROCK", "Converse", "ConverseDecoder"]
