"""Imports the `speech` extra only when it is used."""

import importlib
from typing import Any

from uaifx.llm import UnsupportedError


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # soundfile raises OSError if it finds no libsndfile
        raise UnsupportedError(f"Speech needs the extra uaifx[speech]: {error}") from None


def load_all() -> None:
    for module in ("httpx", "numpy", "soundfile", "soxr", "websockets.trio.client"):
        load(module)
