"""Amazon Bedrock's Converse API."""

from uaifx.wire import Endpoint
from uaifx.wire.aws import AwsAuth, AwsEventStream

from ._decoder import ConverseDecoder
from ._endpoint import RegionalAdapter, path, signing_region
from ._protocol import Converse

BEDROCK = RegionalAdapter(
    "bedrock",
    protocol=Converse(),
    endpoint=Endpoint(None, path),
    auth=AwsAuth("bedrock", signing_region, ("AWS_BEARER_TOKEN_BEDROCK",)),
    framing=AwsEventStream,
)

__all__ = ["BEDROCK", "Converse", "ConverseDecoder"]
