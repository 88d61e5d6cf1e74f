"""A chat service on loopback. Its page, in chat_page/, streams answers and asks for approvals.

pip install starlette hypercorn
python docs/recipes/chat_service.py anthropic:claude-sonnet-4-5
"""

import argparse
import secrets
import sys
from pathlib import Path
from typing import Annotated, Any, TypeVar

import attrs
import hypercorn.trio
import msgspec
import trio
from annotated_types import Interval, MaxLen
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request as HttpRequest
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from uaifx import (
    AgentState,
    Client,
    Env,
    LanguageModel,
    Message,
    Model,
    Request,
    ToolContext,
    Toolkit,
    agent,
    model,
    service,
    tool,
    user,
)
from uaifx.agents import Budget, open_questions
from uaifx.encoding import Show
from uaifx.integrations.asgi import RunResponse
from uaifx.tools import Answer

T = TypeVar("T")

MAX_SESSIONS = 100
MAX_MESSAGES = 200
MAX_BODY_BYTES = 32 * 2**10
PAGE = Path(__file__).parent / "chat_page"
# Only the page's own files run, and no other site can frame it to steal a click on Approve.
PAGE_HEADERS = {"content-security-policy": "default-src 'self'; frame-ancestors 'none'"}


class Notes(list[str]):
    """One visitor's notes."""


@tool
async def count_down(ctx: ToolContext, seconds: Annotated[int, Interval(ge=1, le=60)]) -> str:
    """Run a timer."""
    for left in range(seconds, 0, -1):
        await ctx.emit(f"{left} s left")
        await trio.sleep(1)
    return "Time is up."


@tool(needs_approval=True)
async def save_note(ctx: ToolContext[Notes], text: Annotated[str, MaxLen(1000)]) -> list[str]:
    """Save a note, and give all the notes."""
    service(ctx, Notes).append(text)
    return service(ctx, Notes)


TOOLKIT = Toolkit.make(count_down, save_note)


@attrs.define
class Session:
    history: tuple[Message, ...] = ()
    notes: Notes = attrs.Factory(Notes)
    running: RunResponse[AgentState] | None = None


@attrs.frozen
class Say:
    text: Annotated[str, msgspec.Meta(pattern=r"\S")]


@attrs.frozen
class Decide:
    question_id: str
    approved: bool


async def read_json(http: HttpRequest, shape: type[T]) -> T:
    # A browser lets another site send this type only if we agree by CORS, which we never do.
    if http.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send application/json.")
    try:
        return msgspec.json.decode(await http.body(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, str(error)) from None


class Chat:
    def __init__(self, chosen: Model, env: Env[LanguageModel]) -> None:
        self.request = Request(chosen, system="You are a helpful assistant. Write plain text.")
        self.env = env
        self.sessions: dict[str, Session] = {}  # by token, the least recently used first

    async def new_session(self, http: HttpRequest) -> Response:
        await read_json(http, dict)
        if len(self.sessions) >= MAX_SESSIONS:
            idle = (token for token, session in self.sessions.items() if not session.running)
            if (oldest := next(idle, None)) is None:
                raise HTTPException(503, "The service is full. Try again soon.")
            del self.sessions[oldest]
        token = secrets.token_urlsafe()
        self.sessions[token] = Session()
        return JSONResponse({"token": token})

    async def say(self, http: HttpRequest) -> RunResponse[AgentState]:
        said = await read_json(http, Say)
        session = self.session_of(http)
        if len(session.history) >= MAX_MESSAGES:
            raise HTTPException(409, "This conversation is full. Reload to start another.")
        return self.start(session, (*session.history, user(said.text)))

    async def decide(self, http: HttpRequest) -> RunResponse[AgentState]:
        decision = await read_json(http, Decide)
        session = self.session_of(http)
        if decision.question_id not in {one.id for one in open_questions(session.history)}:
            raise HTTPException(409, "That question is no longer open.")
        return self.start(session, session.history, Answer(decision.question_id, decision.approved))

    async def stop(self, http: HttpRequest) -> Response:
        if running := self.session_of(http).running:
            running.stop()
        return Response(status_code=204)

    def session_of(self, http: HttpRequest) -> Session:
        # Not a cookie, which a browser would also hand to every other server on this host.
        token = http.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self.sessions:
            raise HTTPException(401, "This conversation has expired. Reload to start another.")
        self.sessions[token] = self.sessions.pop(token)
        return self.sessions[token]

    def start(
        self, session: Session, history: tuple[Message, ...], *answers: Answer
    ) -> RunResponse[AgentState]:
        # One run at a time, or a double click could run an approved call twice.
        if session.running:
            raise HTTPException(409, "An answer is still under way.")

        def save(state: AgentState) -> None:
            session.history, session.running = state.history, None

        run = agent(self.request.evolve(messages=history), TOOLKIT, answers=answers)
        budget = Budget(steps=10, tokens=200_000, seconds=300)
        env = self.env.bind(Notes).to(session.notes).with_policy(budget)
        session.running = RunResponse(
            run, env, format="jsonl", on_end=save, show=Show(results=True)
        )
        return session.running


def make_app(chat: Chat) -> Any:
    files = {"/": "index.html", "/chat.js": "chat.js", "/chat.css": "chat.css"}

    async def page(http: HttpRequest) -> Response:
        return FileResponse(PAGE / files[http.url.path], headers=PAGE_HEADERS)

    actions = (chat.new_session, chat.say, chat.decide, chat.stop)
    return Starlette(
        routes=[Route(path, page) for path in files]
        + [Route(f"/{action.__name__}", action, methods=["POST"]) for action in actions],
        # Another site could point a name of its own at 127.0.0.1.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
        max_body_size=MAX_BODY_BYTES,
    )


async def main(
    argv: list[str], task_status: trio.TaskStatus[list[str]] = trio.TASK_STATUS_IGNORED
) -> None:
    parser = argparse.ArgumentParser(description="Serve a chat page on this machine.")
    parser.add_argument("model", metavar="PROVIDER:ID")
    parser.add_argument("--base-url")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args(argv)

    config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{args.port}")
    async with Client() as client:
        chat = Chat(model(args.model, base_url=args.base_url), client.env)
        await hypercorn.trio.serve(make_app(chat), config, task_status=task_status)


if __name__ == "__main__":
    try:
        trio.run(main, sys.argv[1:])
    except* KeyboardInterrupt:
        pass
