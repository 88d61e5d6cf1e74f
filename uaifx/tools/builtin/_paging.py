"""Lets a model read the rest of a result that was cut."""

from collections import OrderedDict
from typing import Annotated, Never

import trio
from annotated_types import Ge, Len

from uaifx.effect import Requirements
from uaifx.llm import ToolCall, ToolResult

from .._context import ToolContext
from .._errors import ToolFailure
from .._middleware import Middleware, Next
from .._output import PAGE_BYTES, Pager
from .._tool import tool
from .._whole import Blob
from ._common import Builtin, check_count

_MAX_KEPT = 1024
_MAX_MATCHES = 30
_CONTEXT_BYTES = 150
_SEARCH_BYTES = 2**20


@tool(idempotent=True)
async def read_result(
    id: str,
    offset: Annotated[int, Ge(0)] = 0,
    search: Annotated[str, Len(0, 200)] | None = None,
) -> str:
    """Read more of a tool's result that was cut, or search it.

    Args:
        id: The id in the note on the result that was cut.
        offset: The byte at which to start reading or searching.
        search: Plain text to look for, in any case. Each match is given with its offset.
    """
    if (whole := Blob.by_id.get(id)) is None:
        raise ToolFailure("No result with that id is kept. To get it, call its tool again.")
    if offset >= whole.size:
        raise ToolFailure(f"The result has only {whole.size} bytes.")
    if search:
        return await _matches(whole, search, offset)
    page, end = whole.text(offset, PAGE_BYTES)
    more = f"Go on at offset {end}." if end < whole.size else "That is the end."
    return f"{page}\n[Bytes {offset} to {end} of {whole.size}. {more}]"


async def _matches(whole: Blob, search: str, offset: int) -> str:
    spellings = (search, search.lower(), search.upper(), search.title())  # bytes fold only ASCII
    needles = {one.encode(errors="replace").lower() for one in spellings}
    lines: list[str] = []
    while offset < whole.size:
        await trio.lowlevel.checkpoint()
        start = offset
        chunk = whole.read(start, _SEARCH_BYTES + max(map(len, needles))).lower()
        while found := [at for one in needles if (at := chunk.find(one, offset - start)) >= 0]:
            offset = start + min(found)
            if len(lines) == _MAX_MATCHES:
                return "\n".join([*lines, f"[There are more. Go on at offset {offset}.]"])
            first = max(0, offset - _CONTEXT_BYTES)
            around, _ = whole.text(first, offset - first + len(search) + _CONTEXT_BYTES)
            lines.append(f"[At offset {offset}] {around}")
            offset += len(search)
        offset = max(offset, start + _SEARCH_BYTES)
    return "\n".join(lines) or "No match."


def page_results(*, over: int = 2 * PAGE_BYTES, max_bytes: int = 256 * 2**20) -> Middleware[Never]:
    """Offer the model the tool `read_result`, with which it pages and searches large results.

    A result is cut after all other middleware has seen it, so where this one stands in the order
    does not matter. Under a wallet, `read_result` needs a grant like any tool.

    Args:
        over: Results of more bytes than this are cut, even if their tool's limit is higher.
        max_bytes: A result can be read for as long as a history or a journal holds it. Besides
            those, the latest results are kept on disk up to this size, for a history that was
            dumped and is loaded again in this process.
    """
    check_count("over", over)
    check_count("max_bytes", max_bytes)
    kept: OrderedDict[str, Blob] = OrderedDict()

    def keep(whole: Blob, offset: int) -> str:
        id = whole.id
        kept[id] = whole
        kept.move_to_end(id)
        size = sum(one.size for one in kept.values())
        while size > max_bytes or len(kept) > _MAX_KEPT:
            size -= kept.popitem(last=False)[1].size
        return f'To read on or to search, call {read_result.name} with id "{id}", offset {offset}.'

    async def handle(ctx: ToolContext, call: ToolCall, next: Next) -> ToolResult:
        return await next(call)

    return Builtin("page_results", handle, Requirements(), pager=Pager(over, keep, read_result))
