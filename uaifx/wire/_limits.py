"""How much a server may send. Each limit is far above real use, and is checked before the work
that it bounds: a few bytes of JSON can cost a hundred times their size once they are parsed."""

from uaifx.llm import MalformedResponseError

MAX_ERROR_BYTES = 64 * 2**10
MAX_FRAME_BYTES = 64 * 2**20  # a generated image arrives as one event
MAX_REPLY_BYTES = 256 * 2**20
MAX_DOCUMENT_VALUES = 500_000
MAX_REPLY_MARKS = 12_000_000
"""Brackets, commas and line ends in a whole reply. A token of Chat Completions takes about 20."""
MAX_REPLY_OBJECTS = 2_000_000
"""Objects and arrays that are parsed in full, which a decoder may keep. Plain deltas are not."""
MAX_REPLY_FRAMES = 1_000_000
MAX_TURN_PARTS = 10_000


def check_frame_size(size: int) -> None:
    """Raise `MalformedResponseError` if a frame, whole or in part, is past the limit."""
    if size > MAX_FRAME_BYTES:
        raise MalformedResponseError(
            f"The server sent an event of over {MAX_FRAME_BYTES // 2**20} MiB."
        )


def check_reply_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise MalformedResponseError(f"The reply is over {MAX_REPLY_BYTES // 2**20} MiB.")


def check_values(json: bytes | str) -> None:
    if has_too_many_values(json):
        raise MalformedResponseError(
            f"The server sent JSON with over {MAX_DOCUMENT_VALUES:,} values in one piece."
        )


def has_too_many_values(json: bytes | str, limit: int = MAX_DOCUMENT_VALUES) -> bool:
    """Whether `json` has over `limit` commas and opening brackets outside its strings."""
    if len(json) <= limit:
        return False
    data = json.encode(errors="replace") if isinstance(json, str) else json
    if _count_values(data) <= limit:
        return False
    # Each value has at most two strings, its name and itself, and so four quotes.
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * limit)
    return len(pieces) > 4 * limit or _count_values(b"".join(pieces[::2])) > limit


def _count_values(data: bytes) -> int:
    return data.count(b",") + data.count(b"{") + data.count(b"[")
