"""What a model's id says about it."""

import math
import re
from urllib.parse import quote

from uaifx.llm import Model, Request


def stream_path(request: Request) -> str:
    name = request.model.id
    collection = "tunedModels/" if name.startswith("tunedModels/") else "models/"
    return f"/{collection}{quote(name.removeprefix(collection), '')}:streamGenerateContent?alt=sse"


def generation(model: Model) -> float:
    """2.5 for `gemini-2.5-pro`. An id without a number, such as an alias, counts as the newest."""
    found = re.search(r"gemini-(\d+(?:\.\d+)?)", model.id)
    return float(found[1]) if found else math.inf
