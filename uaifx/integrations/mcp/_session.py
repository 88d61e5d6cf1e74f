"""One life of a server: from the start of its process, or its handshake, to its end.

The SDK's client does the handshake and gives messages their types. It lives in a shielded task, so
that nothing a server does can cancel or fail the user's block, and so that calls which are
cancelled with the block can still tell the server.

The session stands between that client and the transport, and passes only answers up. The client
would start a task for each notification and request, without bound and in no fixed order.

A session is starting, then open, then `spent`: it takes no more requests. A spent session ends
when its last request has. It never opens again; `Connection` starts another.
"""

import itertools
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias, TypeVar

import anyio
import mcp
import pydantic
import trio
from anyio.abc import ObjectSendStream
from mcp import types
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from uaifx.effect import Schedule, open_plain_nursery
from uaifx.llm import Json, JsonObject

from ._exchange import AMBIGUOUS, Elicitation, Exchange, place
from ._http import HttpTransport
from ._messages import (
    MAX_MESSAGE_BYTES,
    TOO_MANY_VALUES,
    MessageTooLarge,
    Outgoing,
    RequestFailed,
    UnparsedAnswer,
    is_error,
    memory_for,
    parse_message,
)
from ._schemas import MAX_ENTRIES, stand_ins
from ._servers import Server, ServerSecrets, StdioServer, short_name
from ._stdio import StdioTransport
from ._types import McpProgress, one_line

T = TypeVar("T")

Send: TypeAlias = Callable[[mcp.Client, Any], Awaitable[T]]
"""Makes one request, with the `_meta` that it is given."""

MAX_PAGES = 1000
EXIT_GRACE = 2.0
JUNK_GRACE = 30.0
"""Seconds that a request may stay unanswered after a line that may have held its answer."""

_LINGER = 1.0  # in which an answered HTTP response may end, and leave its connection for reuse
_LATE_QUESTIONS = 600.0  # seconds for which a server may ignore a cancellation, and then ask
_SPARE_QUESTIONS = 32  # that may be open, beyond one for each request
_MAX_REQUEST_MEMORY = 256 * 2**10
_MAX_ID_CHARS = 1000
_MAX_PROGRESS_CHARS = 4000
_LISTS = {  # whose entries the SDK checks one by one
    *("content", "contents", "messages", "inputRequests"),
    *("prompts", "resources", "resourceTemplates"),
}
_RESUBSCRIBE = Schedule.exponential(1, max_delay=60).jittered()
_TOOLS_MAY_DIFFER = ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged")

logger = logging.getLogger("uaifx.mcp")


class Session(ObjectSendStream[SessionMessage]):
    def __init__(self, server: Server, secrets: ServerSecrets) -> None:
        self.spent: RequestFailed | None = None
        """Why it takes no more requests."""
        self.tools_expire = -math.inf
        """When to list the tools again."""
        self.silent_since = math.inf
        """When the first request was sent after which nothing has come."""
        self.junk = ""
        self.capabilities = types.ServerCapabilities()
        self.opened = trio.Event()
        """Also set if it never opens."""
        self.ended = trio.Event()
        self.transport = (
            StdioTransport(server, self, secrets)
            if isinstance(server, StdioServer)
            else HttpTransport(server, self, secrets)
        )
        self._name = short_name(server)
        self._secrets = secrets
        self._client: mcp.Client | None = None
        self._life = trio.CancelScope(shield=True)
        self._tokens = itertools.count()
        self._exchanges: dict[str, Exchange[Any]] = {}
        self._requests: dict[str, Outgoing] = {}
        self._elicitations: dict[Json, Elicitation] = {}
        self._given_up: dict[str, tuple[float, object]] = {}
        """When each request was cancelled, and whose it was, until the server has answered it."""
        self._handshake_failure: RequestFailed | None = None
        self._hung_up = False

    @property
    def is_modern(self) -> bool:
        return bool(self._client and self._client.protocol_version in MODERN_PROTOCOL_VERSIONS)

    async def run(self) -> None:
        # Nothing is buffered for long: only the answer to a request that waits is put in.
        self._answers, answers = anyio.create_memory_object_stream[SessionMessage](math.inf)
        try:
            with self._life, self._answers, answers:
                async with (
                    self.transport.open(),
                    _new_client(answers, self) as client,
                    open_plain_nursery() as self._tasks,
                ):
                    self._client, self.capabilities = client, client.server_capabilities
                    tools = self.capabilities.tools
                    if self.is_modern and tools and tools.list_changed:
                        self._tasks.start_soon(self._subscribe, client)
                    self.opened.set()
                    await trio.sleep_forever()
        except Exception as error:
            self.spent = self.spent or self._handshake_failure or _failure_of(error)
        finally:
            self._client = None
            self.spent = self.spent or RequestFailed("is closed")
            self.opened.set()
            self.ended.set()

    def close(self, patience: float, problem: str = "is closed") -> None:
        """Give up all requests. The server gets `patience` for each step of leaving."""
        self.spent = self.spent or RequestFailed(problem, passing=True)
        if not self._life.cancel_called:
            self.transport.patience = patience
            self._life.cancel()

    def start(self, send: Send[T], owner: object = None) -> Exchange[T]:
        """Raises `RequestFailed` if the session is spent."""
        if self.spent is not None:
            raise RequestFailed(self.spent.problem, self.spent.advice, passing=self.spent.passing)
        if self._client is None:
            raise RequestFailed("is starting", passing=True)
        exchange = Exchange[T](f"uaifx-{next(self._tokens)}", owner or object())
        self._exchanges[exchange.token] = exchange
        self._tasks.start_soon(self._run_exchange, exchange, partial(send, self._client))
        return exchange

    async def pages(self, what: str, method: str) -> list[tuple[Any, list[Json]]]:
        """Each page that the client's `method` gives, and its list `what` as it came."""
        pages: list[tuple[Any, list[Json]]] = []
        seen: set[str] = set()
        cursor, count, size = None, 0, 0

        def fetch(client: mcp.Client, meta: Any) -> Any:
            return getattr(client, method)(cursor=cursor, meta=meta)

        while True:
            exchange: Exchange[Any] = self.start(fetch)
            try:
                page = await exchange.result()
            except RequestFailed as failure:
                is_promised = what == "tools" and self.capabilities.tools
                if failure.code == types.METHOD_NOT_FOUND and not (is_promised or pages):
                    return []
                raise
            pages.append((page, exchange.raw[what]))
            count, size = count + len(exchange.raw[what]), size + exchange.size
            if count > MAX_ENTRIES or size > MAX_MESSAGE_BYTES:
                limits = f"{MAX_ENTRIES} {what} or {MAX_MESSAGE_BYTES >> 20} MiB"
                raise RequestFailed(f"lists more than {limits}")
            if not (cursor := page.next_cursor):
                return pages
            if cursor in seen or len(seen) >= MAX_PAGES:
                raise RequestFailed(f"pages its list of {what} without end")
            seen.add(cursor)

    async def _run_exchange(
        self, exchange: Exchange[T], send: Callable[[Any], Awaitable[T]]
    ) -> None:
        try:
            with exchange.scope:
                exchange.value = await send({"progress_token": exchange.token})
        except Exception as error:
            exchange.failure = exchange.failure or _failure_of(error)
        finally:
            problem = self.junk_problem if exchange.scope.cancelled_caught else "was closed"
            exchange.failure = exchange.failure or RequestFailed(problem, arrived=True)
            del self._exchanges[exchange.token]
            exchange.end()
            place(self._elicitations.values())
            self._end_if_idle()

    async def _subscribe(self, client: mcp.Client) -> None:
        """From 2026 on, a server tells of changes only in the response to this request."""
        wanted = types.SubscriptionFilter(tools_list_changed=True)
        params = types.SubscriptionsListenRequestParams(notifications=wanted)
        for delay in _RESUBSCRIBE:
            with suppress(MCPError, ValueError):
                request = types.SubscriptionsListenRequest(params=params)
                await client.session.send_request(request, types.Result)
            await trio.sleep(delay)

    def _end_if_idle(self) -> None:
        if self.spent is not None and not self._exchanges:
            self.close(EXIT_GRACE)

    # From the SDK's client to the server.

    async def send(self, item: SessionMessage) -> None:
        """It never waits, so a stalled server cannot delay the notice of a cancellation."""
        message = item.message.model_dump(by_alias=True, exclude_unset=True)
        outgoing = Outgoing(message, getattr(item.metadata, "headers", None) or {})
        if message["method"] == "notifications/cancelled":
            request = self._requests.get(str(message["params"]["requestId"]))
            if request is not None and self._settle(request, linger=0):
                self.transport.give_up(request, outgoing)
                self._note_given_up(request)
            return
        if outgoing.is_request:
            self._requests[str(message["id"])] = outgoing
            self._handshake_failure = None
            self.silent_since = min(self.silent_since, trio.current_time())
        if not self._hung_up:
            self.transport.send(outgoing)
        elif outgoing.is_request:
            assert self.spent is not None
            self.fail(outgoing, RequestFailed(self.spent.problem, passing=True))

    async def aclose(self) -> None:
        """The transport is closed by `run`."""

    # From the server: the `Inbox` of the transport.

    def receive(self, text: str, during: Outgoing | None = None) -> bool:
        try:
            if (message := parse_message(text)) is None:
                return False
        except MessageTooLarge:
            if (answer := UnparsedAnswer.of(text)) is None:
                raise
            self._take_unparsed(answer)
            return True
        self.silent_since = math.inf
        if "method" not in message:
            # An error may have no id, if the server refused the request without reading it.
            id = message.get("id")
            self._given_up.pop(str(id), None)
            if request := during if id is None else self._requests.get(str(id)):
                self._take_answer(request, message, memory_for(text))
        elif message.get("id") is not None:
            self._take_request(message, memory_for(text), during)
        elif message["method"] in _TOOLS_MAY_DIFFER:
            self.note_tools_changed()
        else:
            self._take_notification(message["method"], message.get("params"))
        return True

    def fail(self, request: Outgoing, failure: RequestFailed) -> None:
        if not self._settle(request, linger=0):
            return
        if exchange := self._exchange_of(request):
            exchange.failure = failure
        elif not self.opened.is_set():
            self._handshake_failure = failure
            if not failure.responded:
                self.spent = self.spent or failure  # an older handshake would fare no better
                self.close(0)
        error = failure.error or {"code": types.INTERNAL_ERROR, "message": "The request failed."}
        data = types.ErrorData.model_validate(error)
        self._pass_up(types.JSONRPCError(jsonrpc="2.0", id=request.message["id"], error=data))

    def hang_up(self, problem: str) -> None:
        self._hung_up = True
        self.spent = self.spent or RequestFailed(problem, passing=True)
        for request in [*self._requests.values()]:
            self.fail(request, RequestFailed(problem, arrived=request.arrived, passing=True))
        self._end_if_idle()

    def retire(self, problem: str) -> None:
        self.spent = self.spent or RequestFailed(problem, passing=True)
        self._end_if_idle()

    def note_tools_changed(self) -> None:
        self.tools_expire = -math.inf

    def note_junk(self, line: str) -> None:
        """Many servers print a banner or a log line, so only a damaged message fails at once."""
        self.junk = one_line(self._secrets.hide(line), 200)
        logger.debug("%s wrote to its stdout: %s", self._name, self.junk)
        if "jsonrpc" not in line:
            return
        damaged = line.startswith("{") and '"jsonrpc"' in line
        if damaged and not self.opened.is_set():
            self.close(0, self.junk_problem)
        deadline = trio.current_time() + (0 if damaged else JUNK_GRACE)
        for request in self._requests.values():
            exchange = self._exchange_of(request)
            if request.arrived and exchange and exchange.question is None:
                exchange.scope.deadline = min(exchange.scope.deadline, deadline)

    @property
    def junk_problem(self) -> str:
        return f"gave no answer, but wrote text that is not MCP to its stdout: {self.junk}"

    def _take_answer(self, request: Outgoing, message: JsonObject, size: int) -> None:
        if is_error(message):
            error = message["error"]
            problem = f"answered with error {error['code']}: {error['message']}"
            self.fail(request, RequestFailed(problem, arrived=True, responded=True, error=error))
            return
        result = message["result"]
        lists = [value for key, value in result.items() if key in _LISTS]
        if any(isinstance(one, list | dict) and len(one) > MAX_ENTRIES for one in lists):
            problem = f"sent an answer of more than {MAX_ENTRIES} parts"
            self.fail(request, RequestFailed(problem, arrived=True))
        elif self._settle(request, _LINGER):
            if exchange := self._exchange_of(request):
                exchange.raw, exchange.size = result, size
            if request.message["method"] == "tools/list" and isinstance(result.get("tools"), list):
                result = result | {"tools": stand_ins(result["tools"], self.is_modern)}
            id = request.message["id"]
            self._pass_up(types.JSONRPCResponse(jsonrpc="2.0", id=id, result=result))

    def _take_unparsed(self, answer: UnparsedAnswer) -> None:
        """A tool has run, so its result is kept, if only as text."""
        if (request := self._requests.get(str(answer.id))) is None:
            return
        if request.message["method"] == "tools/call" and (exchange := self._exchange_of(request)):
            exchange.is_unparsed = True
            self._take_answer(request, {"result": answer.as_tool_result()}, 0)
        else:
            self.fail(request, RequestFailed(TOO_MANY_VALUES, arrived=True))

    def _take_request(self, message: JsonObject, size: int, during: Outgoing | None) -> None:
        def send(reply: JsonObject) -> None:
            self._elicitations.pop(id, None)
            self.transport.send(Outgoing({"jsonrpc": "2.0", "id": id, **reply}))

        id, asker = message["id"], during and self._exchange_of(during)
        if len(str(id)) > _MAX_ID_CHARS:  # the replies that wait to be sent hold it
            return
        if message["method"] == "ping":
            send({"result": {}})
        elif message["method"] != "elicitation/create":
            send({"error": {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}})
        elif id not in self._elicitations:
            sent = filter(None, map(self._exchange_of, self._requests.values()))
            elicitation = Elicitation(message.get("params"), send, [asker] if asker else [*sent])
            owners = {one.owner for one in elicitation.suspects}
            too_many = len(self._elicitations) >= len(self._exchanges) + _SPARE_QUESTIONS
            if too_many or size > _MAX_REQUEST_MEMORY:
                elicitation.refuse("The server's questions are too many or too large.")
            elif not elicitation.suspects:
                elicitation.refuse("No call is running, so there is nobody to ask.")
            elif not asker and (gone := self._owners_who_left()) and len(owners | gone) > 1:
                elicitation.refuse(AMBIGUOUS)
            elif asker:
                self._elicitations[id], elicitation.suspects = elicitation, []
                asker.note(elicitation)
            else:
                self._elicitations[id] = elicitation
                place(self._elicitations.values())

    def _note_given_up(self, request: Outgoing) -> None:
        now = trio.current_time()
        if request.arrived and (exchange := self._exchange_of(request)):
            self._given_up[str(request.message["id"])] = now, exchange.owner
        while self._given_up and next(iter(self._given_up.values()))[0] < now - _LATE_QUESTIONS:
            del self._given_up[next(iter(self._given_up))]

    def _owners_who_left(self) -> set[object]:
        """Two at most, of those whose cancelled calls the server may still be working on."""
        owners: set[object] = set()
        for when, owner in reversed(self._given_up.values()):
            if len(owners) > 1 or when < trio.current_time() - _LATE_QUESTIONS:
                break
            owners.add(owner)
        return owners

    def _take_notification(self, method: str, params: Json) -> None:
        match method, params:
            case "notifications/progress", {"progressToken": str(token)} if (
                token in self._exchanges
            ):
                with suppress(ValueError):  # malformed
                    told = types.ProgressNotificationParams.model_validate(params)
                    text = told.message and told.message[:_MAX_PROGRESS_CHARS]
                    self._exchanges[token].note(McpProgress(told.progress, told.total, text))
            case "notifications/cancelled", {"requestId": int(id) | str(id)}:
                if elicitation := self._elicitations.pop(id, None):
                    elicitation.withdraw()

    def _settle(self, request: Outgoing, linger: float) -> bool:
        if request.settled:
            return False
        del self._requests[str(request.message["id"])]
        request.settled, request.wanted.deadline = True, trio.current_time() + linger
        return True

    def _exchange_of(self, request: Outgoing) -> Exchange[Any] | None:
        token = request.message.get("params", {}).get("_meta", {}).get("progressToken")
        return self._exchanges.get(token)

    def _pass_up(self, answer: types.JSONRPCResponse | types.JSONRPCError) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # it has ended
            self._answers.send_nowait(SessionMessage(answer))


def _new_client(answers: object, session: Session) -> mcp.Client:
    async def nobody_to_ask(context: object, params: object) -> types.ElicitResult:
        return types.ElicitResult(action="cancel")

    streams: Any = nullcontext((answers, session))
    return mcp.Client(
        streams,
        client_info=types.Implementation(name="uaifx", version=version("uaifx")),
        elicitation_callback=nobody_to_ask,  # for resources and prompts; a call asks by itself
        validate_tool_results=False,  # the executor does
        cache=None,
    )


def _failure_of(error: BaseException) -> RequestFailed:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RequestFailed):
        return error
    if isinstance(error, pydantic.ValidationError):
        # Its own text quotes the input, cut in a way that could leave half of a secret.
        first = error.errors(include_input=False, include_url=False)[0]
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    else:
        detail = str(error) or type(error).__name__
    return RequestFailed(f"sent an answer that cannot be used: {detail}", arrived=True)
