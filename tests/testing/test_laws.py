"""Each law holds for a sound example, and fails for a broken one."""

import itertools
import json
from contextlib import suppress
from typing import get_args

import attrs
import pytest
import trio
from hypothesis import Phase, settings
from hypothesis import strategies as st

from docs.recipes.acme_provider import ACME, Acme, AcmeDecoder, JsonLines
from uaifx import (
    Auth,
    Env,
    Ok,
    Patch,
    Request,
    Text,
    Tool,
    ToolContext,
    ToolFailure,
    Turn,
    TurnComplete,
    Usage,
    agent_tool,
    assistant,
    middleware,
    service,
    tool,
)
from uaifx.testing import PromiseBroken, ScriptedModel
from uaifx.testing.laws import (
    LawBroken,
    check_adapter,
    check_decoding,
    check_lowering,
    check_middleware,
    check_tool,
)
from uaifx.testing.laws._law import Law
from uaifx.tools.builtin import cache, concurrency_limit, retry, timeout

# Even seeded, Hypothesis draws on the constants of whichever modules happen to be imported.
UNTIL_FOUND = 5000


@pytest.fixture(autouse=True)
def _unshrunk():
    """The laws follow the current profile."""
    before = settings.get_current_profile_name()
    settings.register_profile("unshrunk", settings(), phases=[Phase.generate])
    settings.load_profile("unshrunk")
    yield
    settings.load_profile(before)


@tool(needs_approval=True, idempotent=True)
async def remember(ctx: ToolContext[set], n: int) -> int:
    if n < 0:
        raise ToolFailure("Too small.")
    service(ctx, set).add(n)
    return n


def fresh():
    return Env.empty().bind(set).to(set())


def test_sound_tools_pass():
    seen = set()
    arguments = st.sampled_from([{"n": -1}, {"n": 1}, {"n": 2}])
    check_tool(remember, Env.empty().bind(set).to(seen), arguments=arguments, examples=3)
    assert seen == {1, 2}

    def negate(n: int) -> int:
        return -n

    check_tool(tool(negate), examples=5)


def test_a_tool_keeps_the_model_that_it_is_given():
    helper = agent_tool("helper", Request(ScriptedModel.model), description="Helps.")
    check_tool(helper, lambda: ScriptedModel("Glad to.").env, examples=3)


async def stuck() -> None:
    await trio.sleep_forever()


async def crashing(items: list[int]) -> int:
    return items[0]


async def mistyped(n: int) -> int:
    return "many"


async def once(ctx: ToolContext[set], n: int) -> None:
    if n in service(ctx, set):
        raise ToolFailure("It exists.")
    service(ctx, set).add(n)


@middleware
async def hopeful(ctx: ToolContext, call, next):
    result = await next(call)
    return result if isinstance(result, Ok) else Ok("Fine.")


def test_a_tool_and_middleware_are_cancelled_anywhere():
    async def careless() -> None:
        with suppress(trio.Cancelled):
            await trio.sleep(1)

    @middleware
    async def muffling(ctx: ToolContext, call, next):
        with suppress(trio.Cancelled):
            return await next(call)
        return Ok()

    with pytest.raises(PromiseBroken, match="careless swallowed") as caught:
        check_tool(tool(careless))
    assert "replay=" not in str(caught.value)  # which a law does not take
    with pytest.raises(PromiseBroken, match="muffling swallowed"):
        check_middleware(muffling, examples=10)


def test_a_slot_that_a_cancellation_keeps_is_noticed():
    def one_at_a_time():
        slots = trio.Semaphore(1)

        @middleware
        async def careless(ctx: ToolContext, call, next):
            await slots.acquire()
            result = await next(call)
            slots.release()
            return result

        return careless

    with pytest.raises(PromiseBroken, match=r"(?s)hangs.*slots\.acquire"):
        check_middleware(one_at_a_time, examples=5)


def test_a_crash_is_reported_once_and_not_logged(caplog):
    with pytest.raises(LawBroken, match="IndexError"):
        check_tool(tool(crashing), mock_clock=False)
    assert caplog.records == []


def test_only_a_local_tool_can_be_checked():
    with pytest.raises(TypeError, match="Only a local tool"):
        check_tool(Tool.signal("stop"))
    with pytest.raises(TypeError, match="@middleware"):
        check_middleware(repeating)


async def reading_a_missing_field(ctx: ToolContext, call, next):
    return Ok(call.input["user"])


async def trusting_the_model(ctx: ToolContext, call, next):
    call.input["text"].strip()
    return await next(call)


def caching_by_name():
    results = {}

    @middleware
    async def cached(ctx: ToolContext, call, next):
        result = results.get(call.name) or await next(call)
        if isinstance(result, Ok) and ctx.tool.idempotent:
            results[call.name] = result
        return result

    return cached


async def editing(ctx: ToolContext, call, next):
    call.input["text"] += "!"
    return await next(call)


async def repeating(ctx: ToolContext, call, next):
    await next(call)
    return await next(call)


async def shouting(ctx: ToolContext, call, next):
    result = await next(call)
    return Ok(f"{result.value}!") if isinstance(result, Ok) else result


@pytest.mark.parametrize(
    "sound", [lambda: cache(60), retry, lambda: timeout(5), lambda: concurrency_limit(1)]
)
def test_sound_middleware_passes(sound):
    check_middleware(sound, transparent=True, examples=2)


CHUNKS = [
    {"say": "Blå"},
    {"use": "f", "ref": "r", "with": {}},
    {"end": "done", "read": 1, "wrote": 2},
]
REPLY = "\n".join(json.dumps(chunk, ensure_ascii=False) for chunk in CHUNKS).encode()


class LinePerRead(JsonLines):
    def feed(self, data):
        yield from super().feed(data)
        yield from self.close()


class Trusting(AcmeDecoder):
    def finish(self):
        return self.ending or ("stop", Usage())


class Brittle(AcmeDecoder):
    def decode(self, frame):
        assert frame[1].endswith(b"}")
        return super().decode(frame)


class Deaf(AcmeDecoder):
    def finish(self):
        return None


class Stuttering(AcmeDecoder):
    def process(self, chunk):
        super().process(chunk)
        if "say" in chunk:
            self.turn.events.extend(self.turn.events[-1:])


class Hasty(AcmeDecoder):
    def process(self, chunk):
        super().process(chunk)
        if "say" in chunk:
            self.turn.events.append(TurnComplete(Turn(assistant("Early."))))


class PlainKey(Auth):
    async def authorize(self, request, model):
        return request.with_headers({"x-who": model.api_key.reveal()})


def acme_with(**attributes):
    return attrs.evolve(ACME, protocol=type("Changed", (Acme,), attributes)())


def decoding_with(decoder):
    return acme_with(decoder=staticmethod(decoder))


def patched(apply):
    return ACME.with_patches(Patch.request("broken", reason="To be caught.", apply=apply))


def without_system_messages(request):
    return request.evolve(messages=[one for one in request.messages if one.role != "system"])


def choking_on_calls(request):
    assert not any(message.tool_calls for message in request.messages)
    return request


def numbered(request, counter=itertools.count()):  # noqa: B008
    return request.evolve(system=[Text(str(next(counter)))])


def test_a_sound_adapter_passes():
    check_adapter(ACME, [REPLY], examples=10)


def of_tool(broken):
    return lambda: check_tool(broken, fresh, examples=5)


def of_middleware(broken, examples=None, **options):
    return lambda: check_middleware(broken, examples=examples, **options)


def of_adapter(broken):
    return lambda: check_adapter(broken, st.just(REPLY), examples=40)


def of_lowering(apply):
    return lambda: check_lowering(patched(apply), examples=UNTIL_FOUND)


def retrying_after(kind):
    return retry(idempotent_only=False, when=lambda failure: failure.kind == kind)


BREAKERS = {
    "valid arguments give a result or a ToolFailure": [
        of_tool(tool(crashing)),
        of_tool(tool(mistyped)),
        of_tool(tool(stuck, timeout=5)),
    ],
    "invalid arguments are refused": [of_tool(tool(once).with_middleware(hopeful))],
    "an idempotent call can be repeated": [of_tool(tool(once, idempotent=True))],
    "middleware does not crash": [of_middleware(middleware(reading_a_missing_field))],
    "middleware does not crash on invalid arguments": [
        of_middleware(middleware(trusting_the_model))
    ],
    "a call is not edited in place": [of_middleware(middleware(editing))],
    "a tool that is not idempotent runs at most once": [
        of_middleware(middleware(repeating)),
        of_middleware(retry(idempotent_only=False), examples=1),
        of_middleware(retrying_after("timeout"), examples=1),
    ],
    "a suspended call stays pending": [of_middleware(hopeful)],
    "transparent middleware changes no result": [
        of_middleware(caching_by_name, transparent=True),
        of_middleware(middleware(shouting), transparent=True),
    ],
    "only a ModelError is raised": [of_adapter(decoding_with(Brittle))],
    "no error shows the key": [
        lambda: check_adapter(attrs.evolve(ACME, auth=PlainKey()), [REPLY], examples=1)
    ],
    "a whole reply gives a turn": [of_adapter(decoding_with(Deaf))],
    "a cut reply raises": [of_adapter(decoding_with(Trusting))],
    "splits make no difference": [of_adapter(attrs.evolve(ACME, framing=LinePerRead))],
    "events end in one turn or one error": [
        lambda: check_decoding(decoding_with(Hasty), [REPLY], examples=1)
    ],
    "the events add up to the turn": [of_adapter(decoding_with(Stuttering))],
    "a turn can be saved and sent": [of_adapter(patched(choking_on_calls))],
    "any history can be sent": [of_lowering(choking_on_calls)],
    "preparing is pure": [of_adapter(patched(numbered))],
    "no text is lost": [of_lowering(without_system_messages)],
}


@pytest.mark.parametrize("law", get_args(Law))
def test_every_law_can_fail(law):
    for check in BREAKERS[law]:
        with pytest.raises(LawBroken) as caught:
            check()
        assert caught.value.law == law
