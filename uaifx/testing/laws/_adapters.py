"""Laws of adapters. Everything goes through a real `Client`, and nothing reaches a network."""

import copy
import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import attrs
import httpx
import trio
from hypothesis import strategies as st

from uaifx.client import Client
from uaifx.effect import Secret
from uaifx.llm import (
    Conversation,
    Model,
    ModelError,
    ModelEvent,
    PartComplete,
    ReasoningDelta,
    Request,
    Text,
    TextDelta,
    Turn,
    TurnComplete,
    UnsupportedError,
    dump_history,
    load_history,
    user,
)
from uaifx.wire import Adapter, Prepared
from uaifx.wire._adapting._adapter import UnsafeAdapter

from .._chat_server import Response, refusal
from .._server import serve
from ..strategies import histories
from ._law import LawBroken, for_all

Bodies: TypeAlias = Iterable[bytes] | st.SearchStrategy[bytes]

_KEY = "sk-adapter-laws-0123456789"


def check_adapter(
    adapter: Adapter, replies: Bodies, *, model: Model | None = None, examples: int | None = None
) -> None:
    """All the laws below, and that no error shows the key.

    `replies` are whole bodies of successful responses. They are also tried damaged.
    """
    model, whole = _model(adapter, model), _strategy(replies)
    check_cuts(adapter, whole, model=model, examples=examples)
    check_decoding(adapter, whole | whole.flatmap(_damaged), model=model, examples=examples)
    check_lowering(adapter, model=model, examples=examples)
    (refused,) = _read(adapter, model, [refusal(401, f"Wrong key: {_KEY}.", None)], signed=True)
    if refused.was_sent_key and _KEY in str(refused.error):
        raise LawBroken("no error shows the key", "wrap each credential in a Secret")


def check_decoding(
    adapter: Adapter,
    bodies: Bodies,
    *,
    model: Model | None = None,
    line_endings: bool = False,
    examples: int | None = None,
) -> None:
    """Any body gives a `ModelError`, or a turn that its events add up to and that can be saved
    and sent again. How it is split into reads makes no difference, and with `line_endings` nor
    does CR or CRLF in place of LF."""
    model = _model(adapter, model)
    endings = st.sampled_from([b"\n", b"\r", b"\r\n"] if line_endings else [b"\n"])

    @for_all(examples, body=_strategy(bodies), ending=endings, data=st.data())
    def decodes(body: bytes, ending: bytes, data: st.DataObject) -> None:
        sent = body.replace(b"\n", ending)
        cuts = data.draw(st.sets(st.integers(0, len(sent))), label="cuts") | {0, len(sent)}
        # Random cuts seldom fall inside a character or a CRLF.
        delicate = {at for at, byte in enumerate(sent) if byte == 10 or byte > 127}
        splits = [
            [sent[start:end] for start, end in itertools.pairwise(sorted(points))]
            for points in (cuts, cuts | delicate)
        ]
        whole, *others = _read(adapter, model, map(Response, [[body], *splits]))
        for other in others:
            if other != whole:
                raise LawBroken("splits make no difference", f"{other} is not {whole}")
        _check_events(whole, adapter, model)


def check_cuts(
    adapter: Adapter, replies: Bodies, *, model: Model | None = None, examples: int | None = None
) -> None:
    """A whole reply gives a turn. Cut at any byte, it gives a `ModelError` or the same message."""
    model = _model(adapter, model)

    @for_all(examples, body=_strategy(replies), data=st.data())
    def notices_cuts(body: bytes, data: st.DataObject) -> None:
        line_ends = [0, *itertools.accumulate(map(len, body.splitlines(keepends=True)))]
        cuts = data.draw(
            st.tuples(st.integers(0, len(body)), st.sampled_from(line_ends)), label="cuts"
        )
        whole, *parts = _read(adapter, model, [Response([body[:at]]) for at in (None, *cuts)])
        if (turn := whole.turn) is None:
            raise LawBroken("a whole reply gives a turn", str(whole.error))
        for at, cut in zip(cuts, (part.turn for part in parts), strict=True):
            if cut and (cut.message, cut.finish) != (turn.message, turn.finish):
                raise LawBroken("a cut reply raises", f"{body[:at]!r} gave {cut}")


def check_lowering(
    adapter: Adapter,
    requests: st.SearchStrategy[Request] | None = None,
    *,
    model: Model | None = None,
    judge: Callable[[Prepared], object] | None = None,
    examples: int | None = None,
) -> None:
    """Any history is prepared, the same each time, without changing it and with all its text.

    The default `requests` may be refused with `UnsupportedError` if they hold files. `judge`
    gets each prepared request, and raises if the provider would reject it.
    """
    target = _model(adapter, model)
    any_history = histories(files=st.nothing()) | histories()
    asked = any_history.map(lambda history: Request(target, messages=history, prompt="Go on."))

    @for_all(examples, request=asked if requests is None else requests)
    def lowers(request: Request) -> None:
        untouched, client = copy.deepcopy(request), Client(adapters=[adapter])
        try:
            prepared = client.prepare(request)
        except Exception as error:
            if requests is None and isinstance(error, UnsupportedError) and _has_files(request):
                return
            raise LawBroken("any history can be sent", repr(error)) from error
        again = [client.prepare(one).target for one in (untouched, request)]
        if request != untouched or again != [prepared.target] * 2:
            raise LawBroken("preparing is pure", f"{prepared.target}, and then {again}")
        sent = json.dumps(prepared.target)
        for part in (part for message in request.messages for part in message.parts):
            if isinstance(part, Text) and _as_sent(part.text.strip()) not in sent:
                raise LawBroken("no text is lost", f"{part.text!r} is not in {sent}")
        if judge is not None:
            judge(prepared)


class _Outcome(NamedTuple):
    events: list[ModelEvent]
    error: tuple[type[ModelError], str] | None
    was_sent_key: bool

    @property
    def turn(self) -> Turn | None:
        return next((one.turn for one in self.events if isinstance(one, TurnComplete)), None)


class _Canned(httpx.AsyncBaseTransport):
    def __init__(self, response: Response, signed: bool) -> None:
        self._response = response
        self.needs_credentials = signed
        self.was_sent_key = False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self.was_sent_key = _KEY in str([request.url, request.headers.raw, request.content])
        return serve(self._response, self._response.chunks, lambda: None)


def _read(
    adapter: Adapter, model: Model, responses: Iterable[Response], *, signed: bool = False
) -> Sequence[_Outcome]:
    async def read(transport: _Canned) -> _Outcome:
        events, failure = [], None
        try:
            async with (
                Client(adapters=[adapter], transport=transport, retry=None) as client,
                client.stream(Request(model, prompt="Hi")) as stream,
            ):
                async for event in stream:
                    events.append(event)
        except ModelError as error:
            failure = type(error), str(error)
        except Exception as error:
            raise LawBroken("only a ModelError is raised", repr(error)) from error
        return _Outcome(events, failure, transport.was_sent_key)

    async def read_all() -> list[_Outcome]:
        return [await read(_Canned(response, signed)) for response in responses]

    return trio.run(read_all)


def _check_events(outcome: _Outcome, adapter: Adapter, model: Model) -> None:
    events, turn = outcome.events, outcome.turn
    ends = [event for event in events if isinstance(event, TurnComplete)]
    if ends != (events[-1:] if outcome.error is None else []) or not (ends or outcome.error):
        raise LawBroken("events end in one turn or one error", str(outcome))
    if turn is None:
        return
    deltas = Conversation.fold(e for e in events[:-1] if not isinstance(e, PartComplete)).message
    thoughts = "".join(event.text for event in events if isinstance(event, ReasoningDelta))
    words = "".join(event.text for event in events if isinstance(event, TextDelta))
    heard = Conversation.fold(events[:-1]).message, deltas.text, words, thoughts
    if heard != (turn.message, turn.text, turn.text, turn.reasoning):
        raise LawBroken("the events add up to the turn", str(events))
    try:
        saved = load_history(dump_history([turn.message]))
        Client(adapters=[adapter]).prepare(Request(model, messages=[user("Hi"), turn.message]))
    except Exception as error:
        raise LawBroken("a turn can be saved and sent", f"{turn}: {error!r}") from error
    if saved != (turn.message,):
        raise LawBroken("a turn can be saved and sent", f"{turn} came back as {saved}")


@st.composite
def _damaged(draw: st.DrawFn, body: bytes) -> bytes:
    start = draw(st.integers(0, len(body)))
    filler = draw(st.sampled_from([b"", b"null", b"[]", b'"', b"\n", b"\xff"]))
    return body[:start] + filler + body[start + draw(st.integers(0, 20)) :]


def _model(adapter: Adapter, model: Model | None) -> Model:
    if isinstance(adapter, UnsafeAdapter):
        raise TypeError("An unsafe adapter does its own I/O, so no reply can be played to it.")
    model = model or adapter.model("model", base_url="http://127.0.0.1/v1")
    return attrs.evolve(model, api_key=Secret(_KEY))


def _strategy(bodies: Bodies) -> st.SearchStrategy[bytes]:
    if isinstance(bodies, st.SearchStrategy):
        return bodies
    return st.sampled_from([bodies] if isinstance(bodies, bytes) else [*bodies])


def _has_files(request: Request) -> bool:
    parts = [part for message in request.messages for part in message.parts]
    return any(hasattr(part, "media_type") or getattr(part, "attachments", ()) for part in parts)


def _as_sent(text: str) -> str:
    """How `text` shows in `json.dumps(target)`. UTF-8 cannot hold a lone surrogate."""
    return json.dumps(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))[1:-1]
