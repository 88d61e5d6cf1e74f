"""One call of an imported tool, with the questions that its server asks on the way.

From the revision of 2026 on, a server ends the request with its questions and an opaque state, and
is called again with the answers. All of that is stored when the run suspends, so any process can
resume it. A server of 2025 asks while its call stays open. That call is parked in the connection,
so only this block can resume it.
"""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import trio
from mcp import types

from uaifx.llm import Failure, Json, JsonObject, ToolCall, ToolResult, encode_json
from uaifx.llm._json import nests_too_deeply
from uaifx.tools import Answer, Question, RunScope, ToolContext, UnsupportedType
from uaifx.tools.schema import codec_from_schema

from ._connection import Connection
from ._content import from_mcp
from ._exchange import NO_ANSWER, Elicitation, Exchange
from ._messages import RequestFailed
from ._schemas import arguments_schema, is_larger
from ._session import Session
from ._types import McpProgress

MAX_QUESTIONS = 100
"""In one call. A round in which the server asks nothing counts as one."""
MAX_QUESTION_BYTES = 64 * 2**10
MAX_QUESTION_VALUES = 2000
MAX_STATE_BYTES = 2**20

_EMPTY_ROUND_PAUSE = 0.25
_STATE_VERSION = 1

_Reply: TypeAlias = types.CallToolResult | types.InputRequiredResult


class RemoteCall:
    def __init__(self, connection: Connection, ctx: ToolContext, *, is_typed: bool) -> None:
        self._connection = connection
        self._ctx = ctx
        self._is_typed = is_typed
        self._state: JsonObject = {"version": _STATE_VERSION, "asked": 0}
        """What resuming needs. It is part of the history format."""
        self._answers: tuple[Answer, ...] = ()
        if ctx.resumed is not None:
            self._state, self._answers = dict(ctx.resumed.state), ctx.resumed.answers

    async def run(
        self, name: str, arguments: JsonObject, objection: Callable[[], Failure | None]
    ) -> ToolResult:
        """`objection` is asked before each request. If this is cancelled, the server is told."""
        connection, state = self._connection, self._state
        if state["version"] != _STATE_VERSION:
            return Failure("interrupted", "A later release of uaifx suspended this call.")

        async def request(session: Session) -> _Reply | Failure:
            return objection() or await self._follow(
                session.start(
                    lambda client, meta: client.session.call_tool(
                        name,
                        arguments,
                        input_responses=_typed(state.get("responses")),
                        request_state=state.get("request_state"),
                        meta=meta,
                        allow_input_required=True,
                    ),
                    owner=self._ctx.policies(RunScope)[0],
                ),
                session,
            )

        try:
            reply = await self._resume_parked() if "parked" in state else None
            while reply is None or isinstance(reply, types.InputRequiredResult):
                if reply is not None:
                    await self._begin_round(reply)
                reply = await self._answer_round() or await connection.use(request)
        except RequestFailed as failure:
            reply = self._failure(failure)
        result = reply if isinstance(reply, Failure) else from_mcp(reply)
        if isinstance(result, Failure) and result.kind != "pending":
            return Failure(result.kind, connection.secrets.hide(result.reason))
        return result

    def _failure(self, failure: RequestFailed) -> Failure:
        outcome = "The call was not sent."
        if failure.code in (types.INVALID_PARAMS, types.HEADER_MISMATCH):
            outcome = ""
        elif failure.code == types.URL_ELICITATION_REQUIRED:
            outcome = _pages_to_visit(failure.error)
        elif failure.arrived or self._state["asked"]:
            outcome = "The call may have taken effect."
        return Failure("execution_error", str(self._connection.error(failure, outcome)))

    async def _follow(self, exchange: Exchange[Any], session: Session | None) -> _Reply | Failure:
        """Pass on progress and questions until the request is answered or the run suspends."""
        is_parked = False
        try:
            while (news := await exchange.next()) is not None:
                if isinstance(news, McpProgress):
                    await self._ctx.emit(news)
                elif question := await self._answer_open(news):
                    self._state["parked"] = self._connection.park(exchange, news)
                    is_parked = True
                    return self._ctx.suspend([question], self._state)
            if session and exchange.failure and exchange.failure.code == types.HEADER_MISMATCH:
                session.note_tools_changed()
            reply: _Reply = exchange.outcome()
            if exchange.is_unparsed and self._is_typed and isinstance(reply, types.CallToolResult):
                return _unchecked(reply)
            return reply
        finally:
            if not is_parked:
                exchange.scope.cancel()

    async def _resume_parked(self) -> _Reply | Failure:
        if (parked := self._connection.unpark(self._state.pop("parked"))) is None:
            return Failure(
                "interrupted",
                f"The {self._connection.label} no longer waits for the answer, so it did not get "
                "it. The call may have taken effect.",
            )
        exchange, elicitation = parked
        if exchange.question is not elicitation:  # it was withdrawn; the answer fits no other
            self._state.pop("nonce")
        return await self._follow(exchange, None)

    async def _answer_open(self, elicitation: Elicitation) -> Question | None:
        """Gives the question if it has to wait."""
        with trio.CancelScope() as elicitation.asking:
            try:
                result = await self._ask(elicitation.params)
            except RequestFailed as failure:
                elicitation.refuse(f"The server {failure.problem}.")
                return None
            if isinstance(result, Question):
                return result
            elicitation.reply(result)
        self._state.pop("nonce", None)
        return None

    async def _begin_round(self, reply: types.InputRequiredResult) -> None:
        requests = reply.input_requests or {}
        if not all(isinstance(one, types.ElicitRequest) for one in requests.values()):
            raise RequestFailed("asked for sampling or roots, which are not offered", arrived=True)
        questions = {
            key: one.params.model_dump(by_alias=True, exclude_unset=True)
            for key, one in requests.items()
            if one.params is not None
        }
        news = {"questions": questions, "responses": {}, "request_state": reply.request_state}
        if nests_too_deeply(news) or len(encode_json(news)) > MAX_STATE_BYTES:
            problem = f"asked questions that are too deep, or over {MAX_STATE_BYTES >> 20} MiB"
            raise RequestFailed(problem, arrived=True)
        self._state.update(news)
        if not questions:
            self._count_question()
            await trio.sleep(_EMPTY_ROUND_PAUSE)

    async def _answer_round(self) -> Failure | None:
        """Gives the pending result if the run has to suspend."""
        state = self._state
        for key, params in state.get("questions", {}).items():
            if key not in state["responses"]:
                if isinstance(result := await self._ask(params), Question):
                    return self._ctx.suspend([result], state)
                state["responses"] = {**state["responses"], key: result}
        return None

    async def _ask(self, params: Json) -> JsonObject | Question:
        """The result for the server, or else the question that has to wait."""
        ctx, state = self._ctx, self._state
        if "nonce" not in state:  # otherwise it was asked before the run suspended
            self._count_question()
        asked, schema, defaults = _read_question(params)
        asked["message"] = self._connection.secrets.hide(asked["message"])
        nonce = state.setdefault("nonce", os.urandom(8).hex())
        question = Question(
            "interaction", ToolCall(ctx.call.id, ctx.call.name, asked), schema, nonce
        )
        answer = next((one for one in self._answers if one.question_id == question.id), None)
        if (answer := answer or await ctx.ask(question)) is None and ctx.can_suspend:
            return question
        del state["nonce"]
        if answer is None or not answer.approved:
            return NO_ANSWER if answer is None else {"action": "decline"}
        if "url" in asked:
            return {"action": "accept"}
        return {"action": "accept", "content": defaults | (answer.value if schema else {})}

    def _count_question(self) -> None:
        self._state["asked"] += 1
        if self._state["asked"] > MAX_QUESTIONS:
            raise RequestFailed(f"asked more than {MAX_QUESTIONS} questions", arrived=True)


def _unchecked(reply: types.CallToolResult) -> Failure:
    """Text must not pass for a value of the tool's output schema."""
    text = "".join(block.text for block in reply.content if isinstance(block, types.TextContent))
    reason = f"The tool ran, but its result of {len(text)} characters has too many values to check."
    return Failure("output_validation_error", f"{reason} Ask for less. It starts: {text}")


def _read_question(params: Json) -> tuple[JsonObject, JsonObject | None, JsonObject]:
    """What to show, the schema of the answer unless it is only yes or no, and the defaults."""
    if nests_too_deeply(params, 16) or is_larger(params, MAX_QUESTION_BYTES, MAX_QUESTION_VALUES):
        limits = f"{MAX_QUESTION_BYTES >> 10} KiB or {MAX_QUESTION_VALUES} values"
        raise RequestFailed(f"asked a question that is too deep, or over {limits}", arrived=True)
    try:
        match params:
            case {"mode": "url", "message": str(message), "url": str(url)} if _is_page(url):
                return {"message": message, "url": url}, None, {}
            case {"message": str(message), "requestedSchema": dict(requested)}:
                return {"message": message}, *_form(requested)
    except UnsupportedType as error:
        raise RequestFailed(f"asked with a form that is invalid: {error}", arrived=True) from None
    raise RequestFailed("asked a question with neither a form nor a web page", arrived=True)


def _form(requested: JsonObject) -> tuple[JsonObject | None, JsonObject]:
    schema = codec_from_schema(arguments_schema(requested)).schema
    if not (fields := schema.get("properties")):
        return None, {}
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, dict) and field.get("default") is not None
    }
    required = [name for name in schema.get("required", ()) if name not in defaults]
    return {**schema, "required": required, "additionalProperties": False}, defaults


def _is_page(url: str) -> bool:
    """A front end will make it a link, so it must not be `javascript:` or `file:`."""
    return url.isprintable() and url.lower().startswith(("https://", "http://"))


def _pages_to_visit(error: Json) -> str:
    match error:
        case {"data": {"elicitations": [{"url": str(url)}, *_]}} if _is_page(url):
            return f"Ask the user to visit {url[:500]} and then call again."
    return ""


def _typed(responses: JsonObject | None) -> Any:
    # Not validated: the answers were checked against the server's own schema.
    typed = {
        key: types.ElicitResult.model_construct(**one) for key, one in (responses or {}).items()
    }
    return typed or None
