"""An embedded model: fetched once, then served on loopback for the length of a block.

Using it needs the `local` extra; importing it does not.
"""

from ._model import LocalModel, fetch_gguf, local_model
from ._types import Converting, Downloading, Loading, LocalModelError, Progress, Waiting

__all__ = [
    "Converting",
    "Downloading",
    "Loading",
    "LocalModel",
    "LocalModelError",
    "Progress",
    "Waiting",
    "fetch_gguf",
    "local_model",
]
