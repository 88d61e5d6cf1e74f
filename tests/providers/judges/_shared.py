"""What the judges share."""

import re
from collections.abc import Iterator

import pydantic

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def strictly(request_type):
    """A function that raises for a value of another type, or with an unknown field."""
    adapter = pydantic.TypeAdapter(request_type)
    return lambda value: _walk(adapter.validate_python(value, strict=True, extra="forbid"))


def _walk(value):
    """Pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _walk(item)
