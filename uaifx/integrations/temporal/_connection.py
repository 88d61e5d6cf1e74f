"""What callers and workers start from."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from uaifx._extras import require_extra
from uaifx.agents._round import suspended_round
from uaifx.effect import Env
from uaifx.llm import Message, to_json, user

from ._agents import DurableAgents
from ._records import Start
from ._run import DurableRun

if TYPE_CHECKING:
    from ._service import Service

R = TypeVar("R")

DEFAULT_TASK_QUEUE = "uaifx"
_MAX_ID_BYTES = 200  # segments add to it, and a server may allow only 255


class Temporal:
    """A connection, made by `connect`. Share it among tasks."""

    def __init__(self, _service: "Service", /) -> None:
        self._service = _service

    async def start(
        self,
        agent: str,
        prompt: str | Message | None = None,
        *,
        messages: Iterable[Message] = (),
        id: str | None = None,
    ) -> DurableRun:
        """Start a run of the workers' agent of this name, on `messages` and then `prompt`.

        Raises `RunExists` if the `id` is taken, so starting again is safe. If this is cancelled,
        the run may have started.
        """
        history = [*messages]
        if prompt is not None:
            history.append(prompt if isinstance(prompt, Message) else user(prompt))
        if not isinstance(agent, str) or not all(isinstance(one, Message) for one in history):
            raise TypeError('A caller gives a name and messages, as in start("support", "Hello").')
        if suspended_round(history):
            raise ValueError(
                "These messages end in pending calls, which a caller cannot make a worker run. "
                "Add a prompt to drop them."
            )
        id = f"{agent}-{os.urandom(12).hex()}" if id is None else id
        if not 0 < len(id.encode()) <= _MAX_ID_BYTES:
            raise ValueError(f"A run's id must have 1 to {_MAX_ID_BYTES} bytes.")
        body = await self._service.store(id, [*map(to_json, history)])
        return DurableRun(self._service, await self._service.start(id, Start(agent, body)))

    async def attach(self, id: str) -> DurableRun:
        """The run with this id, whether or not it has ended. Raises `RunNotFound`."""
        return DurableRun(self._service, await self._service.find(id))

    def serve(
        self, agents: DurableAgents[R], env: Env[R], *, max_jobs: int = 1000, drain: float = 30.0
    ) -> AbstractAsyncContextManager[None]:
        """Be a worker for a block, with up to `max_jobs` turns and calls at once on this Trio loop.

        At the block's end it takes no new ones, and those that run get `drain` seconds to finish.
        A cancellation or an exception cancels them at once. Their runs go on with other workers.
        """
        from ._worker import open_worker

        if not isinstance(agents, DurableAgents):
            raise TypeError('serve takes agents, as in serve(durable("name", request), env).')
        if max_jobs < 1 or not drain >= 0:
            raise ValueError("max_jobs must be at least 1, and drain at least 0.")
        agents.requires.check(env)
        return open_worker(self._service, agents._definitions, env, max_jobs, drain)


@asynccontextmanager
async def connect(
    address: str | None = None, *, task_queue: str = DEFAULT_TASK_QUEUE, **options: Any
) -> AsyncIterator[Temporal]:
    """Connect for a block. `options`, such as `namespace` and `tls`, go to the SDK's `connect`.

    Without an `address`, Temporal's own environment variables and configuration file apply, and
    then localhost:7233. The SDK runs in a thread, which has ended when the block has.
    """
    require_extra("temporal", "Temporal")
    from ._service import open_service

    async with open_service(address, task_queue, options) as service:
        yield Temporal(service)
