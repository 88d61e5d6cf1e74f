"""Runs uaifx inside an asyncio program, and lets tools await asyncio libraries.

Trio runs as a guest of the asyncio loop, in the same thread, so the two share objects freely.
"""

from ._crossing import from_asyncio
from ._guest import Guest, open_guest

__all__ = ["Guest", "from_asyncio", "open_guest"]
