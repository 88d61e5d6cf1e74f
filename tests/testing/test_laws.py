"""Each law holds for a sound example, and fails for a broken one."""

import itertools
import json
from contextlib import suppress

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
    Usage,
    agent_tool,
    middleware,
    service,
    tool,
)
from uaifx.testing import PromiseBroken, ScriptedModel
from uaifx.testing.laws import (
    LawBroken,
    check_adapter,
    check_lowering,
    check_middleware,
    check_tool,
)
from uaifx.tools.builtin import cache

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


@pytest.mark.parametrize(
    ("words", "broken"),
    [
        ("valid arguments give.*IndexError", tool(crashing)),
        ("valid arguments give.*output_validation_error", tool(mistyped)),
        ("valid arguments give.*timeout", tool(stuck, timeout=5)),
        ("idempotent call can be repeated", tool(once, idempotent=True)),
        ("invalid arguments are refused", tool(once).with_middleware(hopeful)),
    ],
)
def test_a_broken_tool_fails(words, broken):
    with pytest.raises(LawBroken, match=words):
        check_tool(broken, fresh, examples=5)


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
    ("words", "broken", "transparent"),
    [
        ("does not crash", middleware(reading_a_missing_field), False),
        ("does not crash", middleware(trusting_the_model), False),
        ("changes no result", caching_by_name, True),
        ("not edited in place", middleware(editing), False),
        ("at most once", middleware(repeating), False),
        ("stays pending", hopeful, False),
        ("changes no result", middleware(shouting), True),
    ],
)
def test_broken_middleware_fails(words, broken, transparent):
    with pytest.raises(LawBroken, match=words):
        check_middleware(broken, transparent=transparent)


def test_sound_middleware_passes():
    check_middleware(lambda: cache(60), transparent=True, examples=3)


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


@pytest.mark.parametrize(
    ("words", "broken"),
    [
        ("splits make no difference", attrs.evolve(ACME, framing=LinePerRead)),
        ("a cut reply raises", decoding_with(Trusting)),
        ("only a ModelError", decoding_with(Brittle)),
        ("a whole reply gives a turn", decoding_with(Deaf)),
        ("add up to the turn", decoding_with(Stuttering)),
        ("saved and sent", patched(choking_on_calls)),
        ("preparing is pure", patched(numbered)),
    ],
)
def test_a_broken_decoder_or_patch_fails(words, broken):
    with pytest.raises(LawBroken, match=words):
        check_adapter(broken, st.just(REPLY), examples=40)


def test_broken_lowering_fails():
    with pytest.raises(LawBroken, match="no text is lost"):
        check_lowering(patched(without_system_messages), examples=UNTIL_FOUND)
    with pytest.raises(LawBroken, match="any history can be sent"):
        check_lowering(patched(choking_on_calls), examples=UNTIL_FOUND)


def test_a_key_that_is_no_secret_fails():
    with pytest.raises(LawBroken, match="no error shows the key"):
        check_adapter(attrs.evolve(ACME, auth=PlainKey()), [REPLY], examples=1)
