"""Turns a missing extra into one error that has the install command. Any package may import it."""

import importlib.util
import json
import shlex
import sys
from collections.abc import Callable
from typing import Literal, TypeAlias

Extra: TypeAlias = Literal[
    "bedrock", "local", "mcp", "otel", "postgres", "prices", "speech", "temporal", "testing"
]

# Top-level names, since looking for a submodule would import its parent.
_MODULES: dict[Extra, tuple[str, ...]] = {
    "bedrock": ("botocore",),
    "local": ("filelock", "gguf", "numpy", "platformdirs", "xllamacpp"),
    "mcp": ("anyio", "httpx2", "mcp", "platformdirs"),
    "otel": ("opentelemetry",),
    "postgres": ("psycopg",),
    "prices": ("genai_prices",),
    "speech": ("numpy", "soundfile", "soxr", "websockets"),
    "temporal": ("temporalio",),
    "testing": ("hypothesis", "hypothesis_jsonschema"),
}


def require_extra(
    extra: Extra, feature: str, error: Callable[[str], Exception] = ImportError
) -> None:
    """Raise `error` unless `extra` is installed. It imports nothing of the extra."""
    if not all(sys.modules.get(name) or importlib.util.find_spec(name) for name in _MODULES[extra]):
        raise error(missing_extra(extra, feature))


def missing_extra(extra: Extra, feature: str) -> str:
    """The message, for where an import has failed. `feature` starts its sentence."""
    command = f"uv pip install {shlex.quote(_requirement(extra))}"
    return f"{feature} needs uaifx's `{extra}` extra. Install it with: {command}"


def _requirement(extra: Extra) -> str:
    """Names the place that uaifx was installed from; a bare name would be looked up on PyPI."""
    from importlib import metadata

    try:
        record = metadata.distribution("uaifx").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        record = None
    if record is None:
        return f"/path/to/uaifx[{extra}]"
    origin = json.loads(record)
    if vcs := origin.get("vcs_info"):
        return f"uaifx[{extra}] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"uaifx[{extra}] @ {origin['url']}"
