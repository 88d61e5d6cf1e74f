"""The requests of standard chat front ends, checked against the conversation's journal."""

import re
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, final

import attrs

from uaifx.agents import AnswerReceived, MessageReceived
from uaifx.encoding import Show, event_json
from uaifx.encoding._front_ends._requests import Refusal, Sent, read_ag_ui, read_ai_sdk
from uaifx.encoding._front_ends._view import message_id
from uaifx.encoding._records import NOTHING_MORE
from uaifx.llm import JsonObject, Message
from uaifx.store import Store, StoredJournal
from uaifx.tools import Answer

from ._formats import FrontEnd, view_for
from ._loops import on_trio
from ._sources import refusing, stored_events

if TYPE_CHECKING:
    from starlette.requests import Request

_MAX_BYTES = 10 * 2**20
_BODY_SECONDS = 120
_DRAIN_SECONDS = 2
_CONVERSATION = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


@final
@attrs.frozen
class ChatRequest:
    """What is new in a front end's request. `read_chat` makes it.

    With neither messages nor answers it is a retry: a run that failed or was stopped goes on,
    and one that is under way or has finished is sent again. The AI SDK's `regenerate()` gets a
    finished answer with an error, which says that it is not a new one.
    """

    journal: StoredJournal
    """That of the conversation which the client named, under your prefix."""
    messages: tuple[Message, ...]
    """The person's new messages. Pass them to `Request`."""
    answers: tuple[Answer, ...]
    """Their answers to open questions. Pass them to `agent`."""
    _sent: Sent = attrs.field(repr=False)


async def read_chat(
    http: "Request", front_end: FrontEnd, store: Store, *, prefix: str, max_bytes: int = _MAX_BYTES
) -> ChatRequest:
    """Read the POST of Vercel's AI SDK or of an AG-UI client, in a Starlette or FastAPI route.

    ```python
    chat = await read_chat(http, "ai-sdk", store, prefix=f"{tenant}/")
    request = Request(claude, system="Be brief.", messages=chat.messages)
    run = agent(request, toolkit, journal=chat.journal, answers=chat.answers)
    return RunResponse(run, env, reply_to=chat)
    ```

    Only the person's new messages and their answers to open questions are taken. The rest of
    the history comes from the journal, so a client cannot forge a system prompt, a result or an
    approval. A message or an answer that is sent twice counts once.

    Args:
        http: The route's request.
        front_end: `"ai-sdk"` or `"ag-ui"`.
        store: Where the conversations are.
        prefix: Put before the id that the client chose, which cannot hold a `/`. Whoever has
            the prefix can read and answer all its conversations, so take it from who is signed
            in, and end it in `/`.
        max_bytes: The limit on the body. Clients send their whole history, with its files.

    Raises:
        starlette.exceptions.HTTPException: 400 for a malformed request, 408 for one that comes
            too slowly, 409 for an edited message or a question that is not open, 413 for too
            much, 415 for what is not JSON or an unknown kind of file, and 503 if the store fails.
    """
    from starlette.exceptions import HTTPException

    view_for(front_end)
    if prefix and not prefix.endswith("/"):
        raise ValueError("End prefix in a /, or the prefix acme would reach those of acme2.")
    try:
        body = await _read_body(http, max_bytes)
        sent = read_ai_sdk(body) if front_end == "ai-sdk" else read_ag_ui(body)
        if not _CONVERSATION.fullmatch(sent.conversation):
            raise Refusal(400, "A conversation's id has up to 128 letters, digits and _.:- signs.")
        with refusing():
            journal = store.journal(prefix + sent.conversation)
            return await on_trio(lambda: _new_in(sent, journal))
    except Refusal as refusal:
        raise HTTPException(refusal.status, str(refusal)) from None


async def chat_messages(
    journal: StoredJournal, front_end: FrontEnd, *, show: Show = NOTHING_MORE
) -> list[JsonObject]:
    """The conversation as the front end's own messages, for a page to start from.

    Open questions are in the AI SDK's messages. An AG-UI client gets them by rejoining. Like
    `read_chat`, this can be awaited in Trio code and in asyncio code.
    """
    view = view_for(front_end)
    stored, _ = await on_trio(lambda: stored_events(journal))
    view.begin([event_json(event, show=show) for event in stored])
    return view.messages()


async def _read_body(http: "Request", max_bytes: int) -> bytes:
    import anyio
    from starlette.requests import ClientDisconnect

    # Another site can make a browser send this type only if the server agrees to it by CORS.
    if http.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send the request as application/json.")
    body = bytearray()
    with suppress(ClientDisconnect), anyio.move_on_after(_BODY_SECONDS) as reading:
        async with aclosing(http.stream()) as chunks:
            async for chunk in chunks:
                if len(body) <= max_bytes:
                    body += chunk
                if len(body) > max_bytes:
                    # A client that is cut off as it sends sees a broken connection, not a status.
                    reading.deadline = min(reading.deadline, anyio.current_time() + _DRAIN_SECONDS)
        if len(body) <= max_bytes:
            return bytes(body)
    if len(body) > max_bytes:
        raise Refusal(413, f"A request may have at most {max_bytes} bytes.")
    raise Refusal(408, "The request did not arrive whole in time.")


async def _new_in(sent: Sent, journal: StoredJournal) -> ChatRequest:
    stored, _ = await stored_events(journal)
    said = [event for event in stored if isinstance(event, MessageReceived)]
    known = {message_id(event_json(one), at): one.message for at, one in enumerate(said, 1)}
    messages = tuple(message for id, message in sent.said.items() if id not in known)
    if not (messages or known or sent.only_follows):
        raise Refusal(400, "A conversation begins with a message of the user's.")
    if sent.said and not messages:
        (id, repeated), last = [*sent.said.items()][-1], [*known][-1]
        if id != last or repeated.text != known[id].text:
            raise Refusal(409, "An earlier message cannot be edited or answered again.")

    answered = {one.answer.question_id for one in stored if isinstance(one, AnswerReceived)}
    replies = [reply for reply in sent.replies if reply.question_id not in answered]
    questions = {one.id: one for one in await journal.questions()} if replies else {}
    answers = []
    for reply in replies:
        if (question := questions.pop(reply.question_id, None)) is None:
            raise Refusal(409, "That question is not open.")
        answers.append(reply.to(question))
    if messages and any(answer.approved for answer in answers):
        raise Refusal(409, "A new message closes the open questions. Send the answers first.")
    return ChatRequest(journal, messages, () if messages else tuple(answers), sent)
