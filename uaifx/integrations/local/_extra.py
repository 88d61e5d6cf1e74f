"""Checks for the `local` extra without importing it."""

import importlib.metadata
import importlib.util
import shlex

import msgspec

from ._types import LocalModelError

_EXTRA_MODULES = ("filelock", "gguf", "numpy", "platformdirs", "xllamacpp")


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, _EXTRA_MODULES)):
        raise LocalModelError(
            "The embedded model needs uaifx's `local` extra. "
            f"Install it with: uv pip install {shlex.quote(_extra_requirement())}"
        )


def _extra_requirement() -> str:
    """Names the place that uaifx was installed from; a bare name would be looked up on PyPI."""
    try:
        record = importlib.metadata.distribution("uaifx").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    if record is None:
        return "/path/to/uaifx[local]"
    origin = msgspec.json.decode(record)
    if vcs := origin.get("vcs_info"):
        return f"uaifx[local] @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"uaifx[local] @ {origin['url']}"
