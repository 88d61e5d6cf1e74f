"""Proves who sent a request to AWS: by a bearer key if there is one, or else by SigV4."""

import importlib
import time
from collections.abc import Callable

import attrs

from uaifx.effect import Secret
from uaifx.llm import Model

from .._adapting._auth import Auth, find_key
from .._http import REDACTED, HttpRequest
from ._credentials import AwsKeys, aws_keys


@attrs.frozen
class AwsAuth(Auth):
    """`service` is the name to sign for, and `variables` may hold a bearer key."""

    service: str
    region: Callable[[Model], str]
    variables: tuple[str, ...] = attrs.field()

    async def authorize(self, request: HttpRequest, model: Model) -> HttpRequest:
        if "authorization" in request.headers or find_key(model) is not None:
            return await Auth.bearer().authorize(request, model)
        region = self.region(model)
        return _signed(request, await aws_keys(region), self.service, region)


@attrs.frozen(repr=False)
class _SignedRequest(HttpRequest):
    signature: Secret

    def redact(self, text: str) -> str:
        return super().redact(text).replace(self.signature.reveal(), REDACTED)


def _signed(request: HttpRequest, keys: AwsKeys, service: str, region: str) -> HttpRequest:
    auth, awsrequest, credentials = (
        importlib.import_module(f"botocore.{name}")
        for name in ("auth", "awsrequest", "credentials")
    )
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    request = request.with_headers(
        {"x-amz-date": timestamp, **({"x-amz-security-token": keys.token} if keys.token else {})}
    )
    # Proxies may rewrite other headers, such as accept-encoding.
    covered = {
        name: value
        for name, value in request.wire_headers()
        if name in ("content-type", "host") or name.startswith("x-amz")
    }
    native = awsrequest.AWSRequest("POST", request.url, covered, request.body)
    native.context["timestamp"] = timestamp
    signer = auth.SigV4Auth(
        credentials.Credentials(keys.access_key, keys.secret_key.reveal()), service, region
    )
    # The steps of `add_auth`, which would log the session token and the signature.
    text = signer.string_to_sign(native, signer.canonical_request(native))
    signature = signer.signature(text, native)
    authorization = (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(native)}, "
        f"SignedHeaders={signer.signed_headers(signer.headers_to_sign(native))}, "
        f"Signature={signature}"
    )
    headers = {**request.headers, "authorization": Secret(authorization)}
    return _SignedRequest(request.url, headers, request.body, Secret(signature))
