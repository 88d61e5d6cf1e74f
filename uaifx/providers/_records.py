"""Bounds what a decoder keeps beside the parts of a turn, which have a limit of their own."""

from uaifx.llm import MalformedResponseError

_MAX_RECORDS = 50_000


class RecordCount:
    """Counts the citations, blocks and the like of one reply."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, count: int = 1) -> None:
        self._count += count
        if self._count > _MAX_RECORDS:
            raise MalformedResponseError(
                f"The reply has over {_MAX_RECORDS:,} citations, blocks and other records."
            )
