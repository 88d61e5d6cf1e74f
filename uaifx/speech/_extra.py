"""Imports the `speech` extra only when it is used."""

import importlib
from typing import Any

from uaifx._extras import missing_extra
from uaifx.llm import UnsupportedError


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except OSError as error:  # soundfile found no libsndfile, which the extra would not cure
        raise UnsupportedError(f"Speech cannot load {module}: {error}") from error
    except ImportError as error:
        raise UnsupportedError(missing_extra("speech", "Speech")) from error


def load_all() -> None:
    for module in ("httpx", "numpy", "soundfile", "soxr", "websockets.trio.client"):
        load(module)
