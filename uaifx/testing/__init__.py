"""What to test agents, tools and adapters with."""

from typing import TYPE_CHECKING

from ._recording import RecordingMismatch
from ._scripted import Reply, ScriptedModel

if TYPE_CHECKING:
    from ._recorder import Recorder
else:

    def __getattr__(name: str) -> object:
        if name != "Recorder":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._recorder import Recorder  # it imports httpx, which is slow

        return Recorder


__all__ = ["Recorder", "RecordingMismatch", "Reply", "ScriptedModel"]
