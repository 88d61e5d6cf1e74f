from contextlib import nullcontext, suppress

import pytest
import trio

from tests.effect.support import cancel_at_each_step, freed_without_gc, resource
from uaifx import (
    Context,
    Emit,
    Env,
    Events,
    MissingRequirement,
    Stream,
    gather,
    merge,
    race,
    stream,
)
from uaifx.effect import Requirements, open_producer

ENV = Env.empty()


async def pause(event):
    await trio.lowlevel.checkpoint()


OPERATORS = pytest.mark.parametrize(
    "operator",
    [
        lambda s: s,
        lambda s: s.map(lambda event: event).filter(lambda event: True),
        lambda s: s.tap(pause),
        merge,
    ],
    ids=["plain", "map-filter", "tap", "merge"],
)


@stream
async def items(ctx: Context, emit: Emit, *events, every=0, log=None):
    if log is not None:
        await ctx.enter(resource(log, "source"))
    for event in events:
        await trio.sleep(every)
        if isinstance(event, type):
            raise event
        await emit(event)


def raw(produce):
    return Stream(Requirements(), lambda env: open_producer(produce, None))


async def test_operators_chain_and_a_stream_is_reusable(autojump_clock):
    seen = []
    odd = items(1, 2, 3).tap(seen.append).filter(lambda n: n % 2).pipe(lambda s: s.map(str))
    assert seen == []
    assert [await odd.collect().run(ENV) for _ in range(2)] == [["1", "3"]] * 2
    assert seen == [1, 2, 3] * 2


async def test_drain_reads_to_the_end_and_gives_the_state(autojump_clock):
    seen, log = [], []
    draining = merge(items(1, 2, log=log).tap(seen.append)).drain()
    assert seen == []
    assert await draining.run(ENV) == (None,)
    assert (seen, len(log)) == ([1, 2], 2)
    with pytest.raises(KeyError):
        await items(1, KeyError).drain().run(ENV)
    with pytest.raises(trio.TooSlowError):
        await items(1, 2, every=1).drain().timeout(1.5).run(ENV)


async def test_operators_keep_a_state_that_is_replaced_as_it_goes(autojump_clock):
    class Counter(Events):
        state = 0

        async def __anext__(self):
            await trio.lowlevel.checkpoint()
            self.state += 1
            return self.state

    counting = Stream(Requirements(), lambda env: nullcontext(Counter()))
    async with merge(counting.map(str).filter(bool).tap(len), items()).open(ENV) as events:
        assert [await anext(events), await anext(events)] == ["1", "2"]
    assert events.state == (2, None)


@OPERATORS
def test_requirements_are_checked_on_opening(operator):
    @stream
    async def needy(ctx: Context[int], emit: Emit): ...

    with pytest.raises(MissingRequirement, match="needy"):
        needy().pipe(operator).open(ENV)


@OPERATORS
async def test_a_producer_goes_no_further_than_its_reader(operator, autojump_clock):
    sent = []

    async def produce(emit):
        for number in range(9):
            sent.append(number)
            await emit(number)

    async with operator(raw(produce)).open(ENV) as events:
        await trio.sleep(1)
        assert sent == []
        await anext(events)
        await trio.sleep(1)
        assert sent == [0]
    with pytest.raises(trio.ClosedResourceError):
        await anext(events)


async def test_running_ahead_is_bounded(autojump_clock):
    sent = []

    async def produce(emit):
        for number in range(1000):
            await emit.buffered(number)
            sent.append(number)

    async with raw(produce).open(ENV) as events:
        await anext(events)
        await trio.sleep(1)
        assert len(sent) == 64
        assert [event async for event in events] == list(range(1, 1000))


async def test_many_producers_cost_steps_in_proportion():
    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += 1

    async def produce(emit):
        async with trio.open_nursery() as nursery:
            for number in range(3000):
                nursery.start_soon(emit, number)

    trio.lowlevel.add_instrument(steps := Steps())
    assert sorted(await raw(produce).collect().run(ENV)) == list(range(3000))
    assert steps.count < 4 * 3000


@OPERATORS
async def test_a_cancelled_read_loses_nothing(operator, autojump_clock):
    got = []
    async with operator(items(1, 2, 3, every=1)).open(ENV) as events:
        while len(got) < 3:
            with trio.move_on_after(0.25):
                got.append(await anext(events))
    assert got == [1, 2, 3]


@OPERATORS
async def test_a_failure_follows_the_last_event_as_itself(operator, autojump_clock):
    async with operator(items(1, KeyError)).open(ENV) as events:
        assert await anext(events) == 1
        with pytest.raises(KeyError):
            await anext(events)


@OPERATORS
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt, StopAsyncIteration])
async def test_the_readers_exception_leaves_as_itself(operator, error, autojump_clock):
    log = []
    with pytest.raises(error):  # noqa: PT012
        async with operator(items(1, 2, log=log)).open(ENV) as events:
            await anext(events)
            raise error
    assert log == ["+source", "-source ScopeCancelled"]


@OPERATORS
@pytest.mark.parametrize(
    ("raised", "seen"), [(KeyboardInterrupt,) * 2, (StopAsyncIteration, RuntimeError)]
)
async def test_no_exception_of_the_producer_passes_for_an_end(
    operator, raised, seen, autojump_clock
):
    with pytest.raises(seen):
        await operator(items(1, raised)).collect().run(ENV)


@OPERATORS
async def test_nothing_is_left_wherever_cancellation_lands(operator, autojump_clock):
    async def attempt(scope):
        log = []
        with scope:
            assert await operator(items(1, 2, log=log)).collect().run(ENV) == [1, 2]
        assert [line[:7] for line in log] in ([], ["+source", "-source"])

    await cancel_at_each_step(attempt)


@OPERATORS
@pytest.mark.parametrize("ending", ["break", "cancel"])
async def test_a_failure_in_cleanup_is_never_lost(operator, ending, autojump_clock):
    async def produce(emit):
        try:
            await emit(1)
        finally:
            raise KeyError

    with pytest.raises(KeyError), trio.CancelScope() as scope:  # noqa: PT012
        async with operator(raw(produce)).open(ENV) as events:
            await anext(events)
            if ending == "cancel":
                scope.cancel()
                with trio.CancelScope(shield=True):
                    await trio.sleep(1)  # the producer fails while the block is still open
                await trio.lowlevel.checkpoint()


async def test_a_failure_that_nobody_read_is_raised_on_leaving(autojump_clock):
    with pytest.raises(KeyError):  # noqa: PT012
        async with merge(items(1, 2), items(KeyError, every=1)).open(ENV) as events:
            await anext(events)
            await trio.sleep(2)


async def test_a_failure_far_ahead_of_the_reader_is_not():
    async def produce(emit):
        await emit.buffered(1)
        await emit.buffered(2)
        raise KeyError

    async with raw(produce).open(ENV) as events:
        assert await anext(events) == 1


async def test_shielded_cleanup_may_emit_after_the_reader_left(autojump_clock):
    async def produce(emit):
        with trio.move_on_after(9, shield=True):
            for number in range(200):
                await emit(number)

    async with raw(produce).open(ENV) as events:
        await anext(events)
    assert trio.current_time() == 0


async def test_merge_gives_events_as_they_come(autojump_clock):
    merged = merge(items("a", "b", every=2), items("c", every=3), items())
    assert await merged.collect().run(ENV) == ["a", "c", "b"]
    assert await merge().collect().run(ENV) == []


async def test_a_failure_in_merge_stops_the_rest(autojump_clock):
    log = []
    with pytest.raises(KeyError):
        await merge(items(KeyError, every=1), items(1, every=9, log=log)).collect().run(ENV)
    assert (trio.current_time(), log) == (1, ["+source", "-source ScopeCancelled"])


@OPERATORS
@pytest.mark.parametrize("last", [None, KeyError])
async def test_no_cycle_keeps_events(operator, last, autojump_clock):
    with freed_without_gc() as make, suppress(KeyError):
        await operator(items(make(), last)).collect().run(ENV)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: items(1).open(object()), "such as client.env"),
        (lambda: trio.run(items(1).drain().run, object()), "such as client.env"),
        (lambda: items(1).drain().retry(3), "takes a Schedule"),
        (lambda: gather(items(1), items(2)), "drain"),
        (lambda: race([items(1).drain()]), "Unpack a list"),
        (lambda: merge(items(1).drain()), "use gather"),
    ],
)
def test_a_mistake_is_explained_at_once(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake()
