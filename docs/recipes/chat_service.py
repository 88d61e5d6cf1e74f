"""A chat service on loopback. Its page, in chat_page/, streams answers and asks for approvals.

pip install starlette hypercorn
python docs/recipes/chat_service.py anthropic:claude-sonnet-4-5

Each conversation is a journal. A POST starts or stops a run in the store, and the page learns
what happened by following the journal, so the service itself remembers nothing.
"""

import argparse
import hashlib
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
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from uaifx import (
    Client,
    Env,
    LanguageModel,
    Model,
    Request,
    ToolContext,
    Toolkit,
    agent,
    model,
    service,
    tool,
)
from uaifx.agents import Budget, JournalBusy, StaleAnswer
from uaifx.encoding import Show
from uaifx.integrations.asgi import RunResponse
from uaifx.store import Store, StoredJournal, open_store
from uaifx.tools import Answer

T = TypeVar("T")

MAX_BODY_BYTES = 256 * 2**10
PAGE = Path(__file__).parent / "chat_page"
# Only the page's own files run, and no other site can frame it to steal a click on Approve.
PAGE_HEADERS = {"content-security-policy": "default-src 'self'; frame-ancestors 'none'"}


@attrs.frozen
class Notes:
    """The file of one conversation's notes."""

    path: trio.Path


@tool
async def count_down(ctx: ToolContext, seconds: Annotated[int, Interval(ge=1, le=60)]) -> str:
    """Run a timer."""
    for left in range(seconds, 0, -1):
        await ctx.emit(f"{left} s left")
        await trio.sleep(1)
    return "Time is up."


@tool(needs_approval=True)
async def save_note(ctx: ToolContext[Notes], text: Annotated[str, MaxLen(1000)]) -> str:
    """Save a note."""
    async with await service(ctx, Notes).path.open("a", encoding="utf-8") as notes:
        await notes.write(f"{text}\n")
    return "Saved."


TOOLKIT = Toolkit.make(count_down, save_note)
SHOWN = Show(results={"count_down", "save_note"})


@attrs.frozen
class Say:
    text: Annotated[str, msgspec.Meta(pattern=r"\S")]


@attrs.frozen
class Decide:
    question_id: str
    approved: bool


async def read_json(http: HttpRequest, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await http.body(), type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, str(error)) from None


@attrs.frozen
class Chat:
    model: Model
    env: Env[LanguageModel]
    store: Store
    folder: trio.Path

    async def events(self, http: HttpRequest) -> Response:
        following = self.journal_of(http).follow()
        return RunResponse(following, self.env, format="jsonl", show=SHOWN, heartbeat=5)

    async def say(self, http: HttpRequest) -> Response:
        return await self.start(http, prompt=(await read_json(http, Say)).text)

    async def decide(self, http: HttpRequest) -> Response:
        decision = await read_json(http, Decide)
        return await self.start(http, Answer(decision.question_id, decision.approved))

    async def retry(self, http: HttpRequest) -> Response:
        """A run with no new message goes on where the last one stopped."""
        return await self.start(http)

    async def stop(self, http: HttpRequest) -> Response:
        await self.journal_of(http).cancel()
        return Response(status_code=204)

    async def start(
        self, http: HttpRequest, *answers: Answer, prompt: str | None = None
    ) -> Response:
        journal = self.journal_of(http)
        request = Request(self.model, system="You are a helpful assistant.", prompt=prompt)
        run = agent(request, TOOLKIT, journal=journal, answers=answers)
        env = self.env.bind(Notes).to(Notes(self.folder / f"{journal.id}.txt"))
        try:
            await self.store.start(run, env.with_policy(Budget(tokens=200_000, seconds=300)))
        except JournalBusy:
            raise HTTPException(409, "An answer is under way. Wait, or press Stop.") from None
        except StaleAnswer:
            raise HTTPException(409, "That question was already answered.") from None
        except ValueError:
            raise HTTPException(409, "There is nothing to go on with. Write a message.") from None
        return Response(status_code=202)

    def journal_of(self, http: HttpRequest) -> StoredJournal:
        # The page makes up a secret token. It is not a cookie, which a browser would also hand to
        # every other server on this host, and no other site can send this header without CORS.
        token = http.headers.get("authorization", "").removeprefix("Bearer ")
        if len(token) < 32:
            raise HTTPException(401, "Send a random token of at least 32 characters.")
        return self.store.journal(hashlib.sha256(token.encode()).hexdigest())


def make_app(chat: Chat) -> Any:
    files = {"/": "index.html"} | {f"/{file.name}": file.name for file in PAGE.iterdir()}

    async def page(http: HttpRequest) -> Response:
        return FileResponse(PAGE / files[http.url.path], headers=PAGE_HEADERS)

    actions = (chat.say, chat.decide, chat.retry, chat.stop)
    return Starlette(
        routes=[Route("/events", chat.events)]
        + [Route(path, page) for path in files]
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
    parser.add_argument("--folder", type=trio.Path, default="chats", help="for chats and notes")
    args = parser.parse_args(argv)

    config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{args.port}")
    await args.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with Client() as client, open_store(args.folder / "chats.db") as store:
        chat = Chat(model(args.model, base_url=args.base_url), client.env, store, args.folder)
        await hypercorn.trio.serve(make_app(chat), config, task_status=task_status)


if __name__ == "__main__":
    try:
        trio.run(main, sys.argv[1:])
    except* KeyboardInterrupt:
        pass
