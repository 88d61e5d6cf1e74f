"""An httpx transport that makes another one fail."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Self, TypeAlias, cast

import attrs
import httpx
import trio
from attrs.validators import ge, le, optional

from uaifx.wire._transport._unwinding import unwind_body

from ._chat_server import refusal

_MEAN_BYTES = 200


@attrs.frozen
class Reset:
    """The connection breaks `after` this many bytes of the body, or else before it is made."""

    after: int | None = attrs.field(default=None, validator=optional(ge(0)))


@attrs.frozen
class Stall:
    """Nothing comes for `seconds`, `after` this many bytes of the body or else at the start."""

    after: int | None = attrs.field(default=None, validator=optional(ge(0)))
    seconds: float = attrs.field(default=math.inf, validator=ge(0))


@attrs.frozen
class Cut:
    """The body ends `after` this many bytes, as cleanly as if it were whole."""

    after: int = attrs.field(validator=ge(0))


@attrs.frozen
class Refuse:
    """An error response, in place of the server's."""

    status: int = attrs.field(default=429, validator=[ge(400), le(599)])
    retry_after: float | None = attrs.field(default=None, validator=optional(ge(0)))
    message: str = "The test refused this request."


Fault: TypeAlias = Reset | Stall | Cut | Refuse


class FaultyTransport(httpx.AsyncBaseTransport):
    """`inner`, with one of `faults` for each request in turn. None lets a request pass.

    With a `seed`, a share `rate` of the requests after those get a random fault.
    """

    def __init__(
        self,
        inner: httpx.AsyncBaseTransport,
        *faults: Fault | None,
        seed: int | None = None,
        rate: float = 0.3,
    ) -> None:
        if not all(isinstance(fault, Fault | None) for fault in faults):
            raise TypeError("A fault is a value such as Reset(), Stall(), Cut(100) or Refuse(429).")
        if not 0 <= rate <= 1:
            raise ValueError(f"rate is a share from 0 to 1, not {rate}.")
        self._inner = inner
        self._faults = itertools.chain(faults, () if seed is None else random_faults(seed, rate))
        self.needs_credentials = getattr(inner, "needs_credentials", True)
        self.injected: list[Fault] = []
        """The faults that struck. One that lies past the end of its body does not."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        fault = next(self._faults, None)
        if isinstance(fault, Refuse):
            self.injected.append(fault)
            refused = refusal(fault.status, fault.message, fault.retry_after)
            body = httpx.ByteStream(refused.chunks[0])
            return httpx.Response(fault.status, headers=refused.headers, stream=body)
        if fault is not None and fault.after is None:
            self.injected.append(fault)
            await _strike(fault)
        response = await self._inner.handle_async_request(request)
        if fault is None or fault.after is None:
            return response
        source = cast(httpx.AsyncByteStream, response.stream)
        return httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=_FaultyBody(source, fault, self.injected.append),
            extensions=response.extensions,
        )

    async def aclose(self) -> None:
        await self._inner.aclose()


def random_faults(seed: int, rate: float) -> Iterator[Fault | None]:
    dice = random.Random(seed)
    while True:
        at = int(dice.expovariate(1 / _MEAN_BYTES))
        faults: list[Fault] = [Reset(), Reset(at), Stall(), Stall(at), Cut(at)]
        faults += [Refuse(429, retry_after=1), Refuse(503)]
        yield dice.choice(faults) if dice.random() < rate else None


async def _strike(fault: Reset | Stall | Cut) -> None:
    match fault:
        case Stall(seconds=seconds):
            await trio.sleep(seconds)
        case Reset():
            raise httpx.ReadError("The test reset this connection.")
        case Cut():
            raise StopAsyncIteration


class _FaultyBody(httpx.AsyncByteStream):
    def __init__(
        self,
        source: httpx.AsyncByteStream,
        fault: Reset | Stall | Cut,
        report: Callable[[Fault], None],
    ) -> None:
        self._source = source
        self._chunks = aiter(source)
        self._fault = fault
        self._report = report
        self._left: int | None = fault.after
        self._held = b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._left == 0:
            self._left = None
            self._report(self._fault)
            await _strike(self._fault)
        chunk, self._held = self._held or await anext(self._chunks), b""
        if self._left is not None:
            chunk, self._held = chunk[: self._left], chunk[self._left :]
            self._left -= len(chunk)
        return chunk

    async def aclose(self) -> None:
        await unwind_body(self._chunks)
        await self._source.aclose()
