"""Stands between a transport and the SDK's session, and sees each message in both directions."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio
import trio
from anyio.abc import ObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from uaifx.llm import JsonObject, encode_json

_MAX_UNSENT_REPLIES = 100


def parse(text: str | bytes) -> types.JSONRPCMessage | None:
    with suppress(ValueError, RecursionError):
        try:
            return types.jsonrpc_message_adapter.validate_json(text, by_name=False)
        except ValueError:
            # JavaScript cuts strings in the middle of a surrogate pair, which pydantic refuses.
            mended = encode_json(json.loads(text))
            return types.jsonrpc_message_adapter.validate_json(mended, by_name=False)
    return None


def encode(message: types.JSONRPCMessage) -> bytes:
    return encode_json(message.model_dump(by_alias=True, exclude_unset=True))


def is_answer(message: types.JSONRPCMessage | None) -> bool:
    return isinstance(message, types.JSONRPCResponse | types.JSONRPCError)


class Mailbox(ObjectSendStream[SessionMessage]):
    """The session calls `send`, and the transport calls `deliver`.

    The session would start a task for each notification and request, without bound and in no fixed
    order. So it gets no notifications, and no requests while the server leaves its replies unread.
    """

    def __init__(
        self,
        on_notification: Callable[[types.JSONRPCNotification], None],
        on_listing: Callable[[JsonObject], JsonObject],
    ) -> None:
        self._on_notification = on_notification
        self._on_listing = on_listing
        self._listing_id: str | None = None
        self._unsent_replies = 0

    @contextmanager
    def connected_to(self, outgoing: Any) -> Iterator[Any]:
        """The pair of streams that the session takes."""
        self._outgoing = outgoing
        self._to_session, incoming = anyio.create_memory_object_stream[SessionMessage]()
        with self._to_session, incoming:
            yield incoming, self

    async def deliver(self, item: SessionMessage) -> None:
        """A checkpoint. What comes after the session's end is dropped."""
        await trio.lowlevel.checkpoint()
        match message := item.message:
            case types.JSONRPCNotification():
                self._on_notification(message)
                return
            case types.JSONRPCRequest() if self._unsent_replies >= _MAX_UNSENT_REPLIES:
                return
            case types.JSONRPCResponse() if str(message.id) == self._listing_id:
                message.result = self._on_listing(message.result)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._to_session.send(item)

    def hang_up(self) -> None:
        """Fail the requests that are waiting, and all later ones."""
        self._to_session.close()

    async def send(self, item: SessionMessage) -> None:
        message = item.message
        if isinstance(message, types.JSONRPCRequest) and message.method == "tools/list":
            self._listing_id = str(message.id)
        self._unsent_replies += is_answer(message)
        try:
            await self._outgoing.send(item)
        finally:
            self._unsent_replies -= is_answer(message)

    async def aclose(self) -> None:
        await self._outgoing.aclose()
