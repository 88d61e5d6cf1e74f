"""Which region a Bedrock model is in, and its URL there."""

import os
import re
from typing import Any
from urllib.parse import quote

from uaifx._frozen import frozen
from uaifx.llm import InvalidRequestError, Model, Request
from uaifx.wire.aws._region import REGION_PATTERN, configured_region

from .._known import BuiltInAdapter
from ._families import family

_ARN = re.compile(rf"arn:[a-z-]+:[a-z]+:({REGION_PATTERN}):")
_HOST = re.compile(rf"https?://[^/]*bedrock-runtime(?:-fips)?\.({REGION_PATTERN})\.")
_OUTSIDE_US = ("eu.", "apac.", "jp.", "au.", "ca.", "in.", "us-gov.")


def _region(model_id: str) -> str:
    arn = _ARN.match(model_id)
    if region := arn[1] if arn else configured_region():
        return region
    if model_id.startswith(_OUTSIDE_US):
        raise InvalidRequestError(f"{model_id} needs a region: set AWS_REGION or pass base_url=.")
    return "us-east-1"


def _base_url(model_id: str) -> str:
    setting = os.environ.get
    if url := setting("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or setting("AWS_ENDPOINT_URL"):
        return url
    fips = "-fips" if setting("AWS_USE_FIPS_ENDPOINT", "").lower() == "true" else ""
    region = _region(model_id)
    ending = {"cn": "com.cn", "eusc": "eu"}.get(region.partition("-")[0], "com")
    return f"https://bedrock-runtime{fips}.{region}.amazonaws.{ending}"


def signing_region(model: Model) -> str:
    host = _HOST.match(model.base_url)
    return host[1] if host else _region(model.id)


def path(request: Request) -> str:
    streams = not request.tools or family(request.model.id).streams_calls
    return f"/model/{quote(request.model.id, safe='')}/converse{'-stream' if streams else ''}"


@frozen
class RegionalAdapter(BuiltInAdapter):
    """Its default URL depends on the model, since an ARN names its own region."""

    def model(self, id: str, *, base_url: str | None = None, **options: Any) -> Model:
        if not (base_url or self.endpoint.base_url):
            base_url = _base_url(id)
        return super().model(id, base_url=base_url, **options)
