"""What generated clients stand on."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import attrs

from uaifx.effect import Env
from uaifx.llm import Document, Failure, Image, JsonObject
from uaifx.tools import Toolkit
from uaifx.tools.commands import ToolRuntimeError

R = TypeVar("R")
T = TypeVar("T", covariant=True)


@attrs.frozen
class Reply(Generic[T]):
    """A tool's structured content, or else its text, and the files that came with it."""

    value: T
    attachments: tuple[Image | Document, ...] = ()


class TypedClient:
    """The base of a generated client. Its calls pass through `env`'s middleware and permissions.

    A call that fails raises `ToolRuntimeError`. Cancelling a call cancels the tool.
    """

    def __init__(
        self,
        toolkit: Toolkit[R],
        env: Env[R],
        *,
        on_progress: Callable[[object], Awaitable[object]] | None = None,
    ) -> None:
        toolkit.requires.check(env)
        self._toolkit: Toolkit[Any] = toolkit
        self._env: Env[Any] = env
        self._on_progress = on_progress

    async def _call(self, name: str, arguments: JsonObject) -> Reply[Any]:
        given = {key: value for key, value in arguments.items() if value is not ...}
        result = await self._toolkit.call(self._env, name, given, on_progress=self._on_progress)
        if isinstance(result, Failure):
            raise ToolRuntimeError(name, result.kind, result.reason) from result.exception
        return Reply(result.value, result.attachments)
