"""One call of a client: lazy until it is awaited, collected or opened."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypedDict, Unpack, cast

import trio
from trio.abc import ReceiveStream
from typing_extensions import TypeVar

from uaifx.effect import Env, open_plain_nursery
from uaifx.llm import Failure, JsonObject, ToolResult

from .._handles import Handle, Handles, check_unused
from .._policy._permissions import Card
from .._toolkit import Toolkit
from ..schema import SchemaMismatch
from ._collector import COLLECT_LIMIT, Captured, Collected, Sink, drain
from ._declaration import Declaration, ToolRuntimeError
from ._pipe import PipeWriter, holding, pipe
from ._streams import Input, Output

A = TypeVar("A", covariant=True)
E = TypeVar("E", covariant=True, default=Exception)

_CANCELLED = "The call was cancelled. It may have taken effect."


class CallOptions(TypedDict, total=False):
    """The keywords that `Call.result`, `Call.collect` and `Call.open` take."""

    stdin: bytes | str | ReceiveStream
    """Empty by default. A stream is moved into the call, which closes it."""
    cards: Iterable[Card]
    """Moved into the call. What its handler calls in turn must be allowed by one of them."""
    on_progress: Callable[[object], Awaitable[object]]
    """Is given what the handler and middleware emit."""


class Running(Generic[A, E]):
    """A call in progress. The command waits while either output is full: read both, or collect.

    An output that did not end in order raises `trio.BrokenResourceError` after its last byte.
    """

    def __init__(self, name: str, stdout: Input, stderr: Input) -> None:
        self.stdout = stdout
        self.stderr = stderr
        self._done = trio.Event()
        self._value: A | None = None
        self._failure: ToolRuntimeError[E] | None = ToolRuntimeError(
            name, "interrupted", _CANCELLED
        )

    async def result(self) -> A:
        """The result, or raises `ToolRuntimeError`. Cancelling this cancels only the wait."""
        await self._done.wait()
        return Collected(self._value, self._failure, Captured(), Captured()).result

    async def collect(
        self, *, limit: int = COLLECT_LIMIT, stdout: Sink | None = None, stderr: Sink | None = None
    ) -> Collected[A, E]:
        """Drain what is left of both outputs at once, and wait for the result.

        An output with a sink goes there, and the sink stays open. Of one without, `limit` bytes are
        kept, half from each end. A failure of the call, an output or a sink is returned.
        """
        _check_collecting(limit, stdout, stderr)
        outputs: dict[Input, Captured] = {}

        async def keep(stream: Input, sink: Sink | None) -> None:
            outputs[stream] = await drain(stream, sink, limit)

        async with open_plain_nursery() as nursery:
            nursery.start_soon(keep, self.stdout, stdout)
            nursery.start_soon(keep, self.stderr, stderr)
        await self._done.wait()
        return Collected(self._value, self._failure, outputs[self.stdout], outputs[self.stderr])


class Call(Generic[A, E]):
    """A command with its arguments. Each use runs it anew. Awaiting it gives `result()`."""

    def __init__(
        self,
        command: Declaration,
        toolkit: Toolkit[Any],
        name: str,
        env: Env[Any],
        arguments: dict[str, Any],
    ) -> None:
        self._command = command
        self._toolkit = toolkit
        self._name = name
        self._env = env
        self._arguments = arguments

    def __repr__(self) -> str:
        return f"<call of {self._name}>"

    def __await__(self) -> Generator[Any, None, A]:
        return self.result().__await__()

    async def result(self, **options: Unpack[CallOptions]) -> A:
        """Run the command and discard its outputs. Raises `ToolRuntimeError`.

        Cancelling this cancels the command.
        """
        return (await self.collect(limit=0, **options)).result

    async def collect(
        self,
        *,
        limit: int = COLLECT_LIMIT,
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        **options: Unpack[CallOptions],
    ) -> Collected[A, E]:
        """`open`, then `Running.collect`. Cancelling this cancels the command."""
        _check_collecting(limit, stdout, stderr)
        async with self.open(**options) as running:
            return await running.collect(limit=limit, stdout=stdout, stderr=stderr)

    @asynccontextmanager
    async def open(self, **options: Unpack[CallOptions]) -> AsyncIterator[Running[A, E]]:
        """Run the command for a block. Leaving the block cancels it, and waits until it has ended.

        Raises `HandleConsumed` for a stream or card that was used before.
        """
        if unknown := options.keys() - CallOptions.__annotations__.keys():
            raise TypeError(f"A call has no option {min(unknown)}.")
        handles: dict[str, Handle] = {
            f"card {n}": c for n, c in enumerate(options.get("cards", ()))
        }
        if not all(isinstance(card, Card) for card in handles.values()):
            raise TypeError('cards= takes cards, as in [Card(allow("search"))].')
        stdin = self._source(options.get("stdin"))
        check_unused(handles | ({"stdin": stdin} if isinstance(stdin, Handle) else {}))
        handles = {name: card.moved() for name, card in handles.items()}
        if stdin is not None:
            stdin = stdin.moved() if isinstance(stdin, Input) else stdin
            handles["stdin"] = Input(stdin)
        pipes = {"stdout": pipe(), "stderr": pipe()}
        writers = {name: writer for name, (writer, _) in pipes.items()}
        for name in writers.keys() - self._command.outputs:
            writers.pop(name).close()
        handles |= {name: Output(writer) for name, writer in writers.items()}
        running: Running[A, E] = Running(self._name, *(Input(end) for _, end in pipes.values()))

        async def run() -> None:
            try:
                result = await self._send(handles, options.get("on_progress"))
                await self._settle(running, result, writers)
            finally:
                for writer in writers.values():
                    writer.abort(_CANCELLED)
                running._done.set()
                if stdin is not None:
                    await trio.aclose_forcefully(stdin)

        async with open_plain_nursery() as nursery:
            nursery.start_soon(run)
            yield running
            nursery.cancel_scope.cancel()

    def _source(self, stdin: bytes | str | ReceiveStream | None) -> ReceiveStream | None:
        if stdin is not None and not self._command.takes_stdin:
            raise TypeError(f"{self._name} does not read stdin.")
        if stdin is None or isinstance(stdin, ReceiveStream):
            return stdin
        if not isinstance(stdin, str | bytes | bytearray | memoryview):
            raise TypeError(f"stdin= takes bytes, text or a ReceiveStream, not {type(stdin)}.")
        return holding(stdin.encode() if isinstance(stdin, str) else stdin)

    async def _send(
        self, handles: Handles, on_progress: Callable[[object], Awaitable[object]] | None
    ) -> ToolResult:
        try:
            input = cast(
                JsonObject, self._command.signature.arguments.encode_input(self._arguments)
            )
        except SchemaMismatch as mismatch:
            return Failure("input_validation_error", f"Invalid arguments: {mismatch}")
        return await self._toolkit.call(
            self._env, self._name, input, handles=handles, on_progress=on_progress
        )

    async def _settle(
        self, running: Running[Any, Any], result: ToolResult, writers: Mapping[str, PipeWriter]
    ) -> None:
        if not isinstance(result, Failure):
            fields = result.value if writers else {"result": result.value}
            try:
                if not (isinstance(fields, dict) and "result" in fields):
                    raise SchemaMismatch('expected an object with "result"')
                running._value = self._command.result.decode(fields["result"])
            except SchemaMismatch as mismatch:
                reason = "The result was not of the declared type."
                result = Failure("output_validation_error", reason, exception=mismatch)
            else:
                running._failure = None
                async with open_plain_nursery() as nursery:
                    for name, writer in writers.items():
                        nursery.start_soon(_finish, writer, fields.get(name))
                return
        error = self._command.errors.carried_by(result)
        running._failure = ToolRuntimeError(self._name, result.kind, result.reason, error)
        running._failure.__cause__ = result.exception if error is None else None
        for writer in writers.values():
            if error is None:
                writer.abort(str(running._failure))
            writer.close()


async def _finish(writer: PipeWriter, text: object) -> None:
    """Middleware that answers by itself, or forwards no handles, gives an output as text."""
    if isinstance(text, str):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await writer.send_all(text.encode())
    writer.close()


def _check_collecting(limit: int, stdout: Sink | None, stderr: Sink | None) -> None:
    if limit < 0:
        raise ValueError(f"limit must not be negative, but is {limit}.")
    sinks = {"stdout": stdout, "stderr": stderr}
    for name, sink in sinks.items():
        if not (sink is None or isinstance(sink, trio.abc.SendStream) or callable(sink)):
            raise TypeError(f"{name}= takes a SendStream or an async function, such as file.write.")
    if stdout is stderr and isinstance(stdout, trio.abc.SendStream):
        raise ValueError("A stream takes one writer at a time, so each output needs its own sink.")
    check_unused({name: sink for name, sink in sinks.items() if isinstance(sink, Output)})
