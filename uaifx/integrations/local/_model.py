"""The layer that serves a model, and the function that only fetches one."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import final

import attrs
import trio

from uaifx._extras import require_extra
from uaifx.client import model
from uaifx.effect import Context, layer
from uaifx.llm import Limits, Model, Price

from ._messages import Done, FetchJob, Reply, ServeJob
from ._process import Worker, open_worker
from ._spec import DEFAULT_SPEC, BuiltIn, Source, find_on_disk, parse
from ._types import Loading, LocalModelError, Progress, Waiting

# The longest silent steps are to check, and to load, tens of gigabytes from a slow disk.
_SILENCE_SECONDS = 1800


@final
@attrs.frozen
class LocalModel:
    """A model that is being served on loopback. Use `model` in a `Request`."""

    model: Model


def _ignore(progress: Progress) -> None:
    pass


@layer
async def local_model(
    ctx: Context,
    spec: str = DEFAULT_SPEC,
    *,
    on_progress: Callable[[Progress], object] = _ignore,
    context_size: int | None = None,
) -> LocalModel:
    """A layer that fetches a model as `fetch_gguf` does and serves it until the block ends.

    `context_size` is in tokens: 4,096 for a built-in model and 8,192 for any other by default.
    The server is a child process on a free port of 127.0.0.1, behind a random key. It uses half
    the CPUs, eight at most, and answers one request at a time.

    It is killed when the block ends, also by cancellation, and it
    ends by itself if this process is killed. If it dies, the block is cancelled and raises
    `LocalModelError`.
    """
    if context_size is not None and context_size < 1:
        raise ValueError(f"context_size must be a positive number of tokens, not {context_size}.")
    source, path = await _fetch(spec, on_progress)
    built_in = isinstance(source, BuiltIn)
    job = ServeJob(
        path=path,
        name=source.name if isinstance(source, BuiltIn) else path.stem,
        context_size=context_size or (4096 if built_in else 8192),
        built_in=built_in,
        api_key=secrets.token_urlsafe(32),
    )
    on_progress(Loading(job.name))
    server = await ctx.enter(open_worker(job))
    ready = await _next_reply(server, f"Loading {job.name}")
    if not isinstance(ready, Done):
        remedy = "replace the file" if isinstance(source, Path) else "delete the file to refetch it"
        raise LocalModelError(
            f"Cannot load {str(path)!r}: {server.why_it_ended()}. "
            f"Check that there is enough free memory, or {remedy}."
        )
    ctx.nursery.start_soon(_fail_when_it_ends, server)
    return LocalModel(
        model(
            f"openai-compatible:{job.name}",
            base_url=f"{ready.result}/v1",
            api_key=job.api_key,
            limits=Limits(context_tokens=job.context_size),
            price=Price(input=0, output=0),
        )
    )


async def fetch_gguf(
    spec: str = DEFAULT_SPEC, *, on_progress: Callable[[Progress], object] = _ignore
) -> Path:
    """The GGUF file for `spec`, downloaded and converted unless it is already on disk.

    `spec` is `smollm2-1.7b`, `smollm2-360m`, a path, `owner/repo/file.gguf` or
    `owner/repo:QUANT`. `on_progress` is called in this task and must not block. Cancellation stops
    the work at once, and the next call resumes the download. Raises `LocalModelError`.
    """
    _, path = await _fetch(spec, on_progress)
    return path


async def _fetch(spec: str, on_progress: Callable[[Progress], object]) -> tuple[Source, Path]:
    source, path = await trio.to_thread.run_sync(_look_up, spec)
    if path is not None:
        return source, path
    assert not isinstance(source, Path)
    async with open_worker(FetchJob(source)) as worker:
        last = None
        while reply := await _next_reply(worker, f"Fetching {spec}"):
            if isinstance(reply, Done):
                return source, Path(reply.result)
            if not (isinstance(reply, Waiting) and reply == last):
                on_progress(last := reply)
    raise LocalModelError(f"Fetching {spec} stopped: {worker.why_it_ended()}. Run again to resume.")


async def _next_reply(worker: Worker, doing: str) -> Reply | None:
    with trio.move_on_after(_SILENCE_SECONDS):
        return await worker.receive()
    raise LocalModelError(
        f"{doing} made no progress for {_SILENCE_SECONDS // 60} minutes. Check the network, the "
        "disk and any other process that fetches this model, and run again."
    )


def _look_up(spec: str) -> tuple[Source, Path | None]:
    source = parse(spec)
    require_extra("local", "The embedded model", LocalModelError)
    return source, find_on_disk(source)


async def _fail_when_it_ends(server: Worker) -> None:
    await server.receive()  # also drains the log, or the server would block on a full pipe
    raise LocalModelError(
        f"The model's server stopped: {server.why_it_ended()}. "
        "Check that there is enough free memory, or choose a smaller model."
    )
