"""Where a provider is, by the variables that its vendor's SDK or other clients read.

Someone who sets one has a gateway's key in the key variable, which must not go to the vendor.
"""

import os
import re
from collections.abc import Callable

from uaifx.llm import InvalidRequestError


def url_from(variable: str, default: str, *, suffix: str = "") -> Callable[[], str]:
    """`suffix` is the path that the vendor's SDK adds. The variable may have it already."""

    def base_url() -> str:
        if not (url := os.environ.get(variable, "").strip()):
            return default
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidRequestError(f"{variable} must look like {default}.")
        root, mark, query = url.partition("?")
        if not (root := root.rstrip("/")).endswith(("/v1", suffix)):
            root += suffix
        return root + mark + query

    return base_url


def openai_url() -> str:
    """LangChain and LiteLLM read `OPENAI_API_BASE`, as the SDK did before its version 1."""
    is_set = os.environ.get("OPENAI_BASE_URL", "").strip()
    variable = "OPENAI_BASE_URL" if is_set else "OPENAI_API_BASE"
    return url_from(variable, "https://api.openai.com/v1")()


def azure_url() -> str:
    """The portal shows a resource's endpoint with several paths. The v1 API needs no version."""
    endpoint = os.environ.get("AZURE_OPENAI_ENDPOINT", "").strip()
    if not endpoint:
        raise InvalidRequestError(
            "Set AZURE_OPENAI_ENDPOINT, or pass base_url=https://NAME.openai.azure.com/openai/v1."
        )
    root = re.split(r"(?<!/)/openai(?=/|$)", endpoint.partition("?")[0])[0]
    return f"{root.rstrip('/')}/openai/v1"


def ollama_url() -> str:
    """`OLLAMA_HOST` also tells the server where to listen, so it may be just a host or a port."""
    scheme, _, address = os.environ.get("OLLAMA_HOST", "").strip().rpartition("://")
    host, slash, path = address.partition("/")
    host = re.sub(r"^(0\.0\.0\.0|\[::\])?(?=:\d|$)", "localhost", host)
    if not scheme and not re.search(r":\d+$", host):
        host += ":11434"
    return f"{scheme or 'http'}://{host}{slash}{path}".rstrip("/").removesuffix("/v1") + "/v1"
