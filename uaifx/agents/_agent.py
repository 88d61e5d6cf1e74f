"""`agent`: checks its arguments, and opens and closes each run around the loop."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Never, TypeAlias, TypedDict, Unpack, overload

import attrs
import trio
from typing_extensions import TypeForm, TypeVar

from uaifx._frozen import frozen
from uaifx.effect import Env, Events, Policy, Requirements, Stream, open_producer
from uaifx.llm import LanguageModel, Message, Request
from uaifx.llm._language_model import Payer
from uaifx.structured._shape import Shape
from uaifx.tools import DEFAULT_CONCURRENCY, Answer, RunScope, ToolFailure, Toolkit

from ._calling import Caller, signals_of
from ._decisions import Verdict, judge_turn
from ._events import AgentEvent
from ._journal import Journal, JournalWriter
from ._loop import Loop, Task
from ._once import EarlierRun, EarlierRuns, SpentAnswers
from ._opening import from_attempt, from_journal, from_messages
from ._recorder import Recorder
from ._round import suspended_round
from ._state import AgentState

R = TypeVar("R", default=Never)
T = TypeVar("T")

Inbox: TypeAlias = "trio.MemoryReceiveChannel[str] | trio.MemoryReceiveChannel[Message]"

DEFAULT_MAX_STEPS = 25
DEFAULT_MAX_DEPTH = 5
NO_TOOLS = Toolkit.make()

_NEEDS_MODEL = Requirements([LanguageModel], "agent")


class _Options(TypedDict, total=False):
    max_steps: int
    max_depth: int
    concurrency: int
    answers: Iterable[Answer]
    inbox: "Inbox | None"
    journal: Journal | None


@overload
def agent(
    request: Request, toolkit: Toolkit[R] = ..., *, output: TypeForm[T], **options: Unpack[_Options]
) -> Stream[AgentEvent, R | LanguageModel, AgentState[T]]: ...
@overload
def agent(
    request: Request,
    toolkit: Toolkit[R] = ...,
    *,
    output: dict[str, Any] | None = ...,
    **options: Unpack[_Options],
) -> Stream[AgentEvent, R | LanguageModel, AgentState]: ...
def agent(
    request: Request,
    toolkit: Toolkit[Any] = NO_TOOLS,
    *,
    output: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
    max_depth: int = DEFAULT_MAX_DEPTH,
    concurrency: int = DEFAULT_CONCURRENCY,
    answers: Iterable[Answer] = (),
    inbox: "Inbox | None" = None,
    journal: Journal | None = None,
) -> Stream[AgentEvent, Any, AgentState]:
    """A stream that asks the model, runs its tool calls, and asks again until it answers.

    ```python
    async with agent(Request(model, prompt="Refund order 7."), toolkit).open(client.env) as run:
        async for event in run:
            print(event)
    print(run.state.outcome, run.state.text)
    ```

    Leaving the block or cancelling it stops the model and the tools, and `state.history` can
    still be sent. A cancelled read loses nothing, so each read may have its own timeout.

    Args:
        request: Leave out `tools=`. A `tool_choice` that forces a call holds for the first turn
            only, except that `"required"` holds throughout if the toolkit has a signal.
        toolkit: The tools that the model may call.
        output: A type or JSON Schema for the answer, which is then in `state.output`.
        max_steps: The most model turns. The calls of the last one still run. It may be 0 for a
            run that only resumes calls.
        max_depth: How deeply sub-agents may nest. That of the outermost run counts.
        concurrency: The most tool calls of one turn that run at once.
        answers: For the open questions of the request's messages, or of the journal.
        inbox: User messages that wait here join the history between turns, up to 100 a turn.
        journal: Stores the conversation as it happens. Its history goes before the request's
            messages, and a request with none goes on where the journal stopped. Of a history
            that came from this journal, only what the journal lacks is added.

    Raises:
        StaleAnswer: An answer fits no open question. With a journal, opening the run raises it.
        JournalBusy: On opening, if another run is writing to the journal.
        ModelError: On reading. `AgentState.from_error` gives the state from any error.
    """
    if not isinstance(request, Request):
        raise TypeError("agent takes a Request first, as in agent(Request(model, prompt=...)).")
    if isinstance(inbox, trio.abc.SendChannel):
        raise TypeError("inbox= takes the receiving end of trio.open_memory_channel(...).")
    if not isinstance(toolkit, Toolkit):
        raise TypeError("agent takes a Toolkit, as in agent(request, Toolkit.make(my_tool)).")
    if journal is not None and not hasattr(journal, "claim"):
        raise TypeError("journal= takes a journal, such as store.journal(id).")
    if max_steps is None or concurrency is None or max_depth is None:
        raise TypeError("max_depth, max_steps and concurrency are always limited. Give a number.")
    messages, given = request.messages, tuple(answers)
    suspended = suspended_round(messages) is not None
    if max_steps < (0 if suspended or journal is not None else 1) or concurrency < 1:
        raise ValueError("max_steps and concurrency must be at least 1.")
    if request.tools and request.tools != toolkit.descriptors():
        raise ValueError("request.tools differs from the toolkit. Leave tools= out of the request.")
    if output is not None and request.output_schema is not None:
        raise ValueError("output= gives the schema. Leave output_schema= out of the request.")
    if given and (messages or journal is None):
        from_messages(messages, given)  # raises for an answer that does not fit
    shape = None if output is None else Shape(output, toolkit)
    task = Task(request, toolkit, max_steps, shape, inbox)
    opener = _Opener(task, given, journal, max_depth, concurrency)
    return Stream(toolkit.requires | _NEEDS_MODEL, opener.open)


@frozen
class _Opener:
    task: Task
    answers: tuple[Answer, ...]
    journal: Journal | None
    max_depth: int
    concurrency: int
    attempts: EarlierRuns = attrs.Factory(EarlierRuns)

    @asynccontextmanager
    async def open(self, env: Env[Any]) -> AsyncIterator[Events[AgentEvent, AgentState]]:
        _check_depth(env)
        stop, earlier, loop = trio.CancelScope(), self.attempts.peek(env), None
        claim = nullcontext() if self.journal is None else self.journal.claim(stop.cancel)
        try:
            async with claim as writer:
                record = await self._start(env, writer, earlier)
                loop = self._loop(env, record, stop)
                try:
                    await record.commit()
                    async with open_producer(loop.produce, record.state) as events:
                        yield events
                finally:
                    record.end()
                    if writer is not None or record.state.outcome in ("failed", "cancelled"):
                        self.attempts.keep(env, record, earlier)
        except BaseException as error:
            if loop is not None:
                loop.state._attach_to(error)
            raise

    async def _start(
        self, env: Env[Any], writer: JournalWriter | None, earlier: EarlierRun | None
    ) -> Recorder:
        messages = self.task.request.messages
        if writer is not None:
            record = await from_journal(writer, messages, self.answers, earlier)
        else:
            record = from_attempt(earlier) if earlier else from_messages(messages, self.answers)
        state = record.state
        if state.outcome is not None:
            _recall(state, self.task)
        if earlier is not None:
            self.attempts.forget(env, earlier)
            state.steps, state._tally = earlier.state.steps, earlier.state._tally
        return record

    def _loop(self, env: Env[Any], record: Recorder, stop: trio.CancelScope) -> Loop:
        slots, spent = record.state._slots, None
        owed = dict.fromkeys(slot for slot in slots if slot.due or not slot.settled)
        if self.answers and self.journal is None:
            spent = SpentAnswers.of(self.task.request.messages[-1], self.answers, env)
            spent.catch_up(slots)
        tools_env = env
        for policy in (Payer(record.used), _Delegation(self.max_depth), RunScope()):
            tools_env = tools_env.with_policy(policy)
        caller = Caller(self.task.toolkit, tools_env, self.concurrency, record, spent, owed)
        return Loop(self.task, env, record, caller, stop)


def _recall(state: AgentState, task: Task) -> None:
    """Decode again what a stored run ended with."""
    state.signals = signals_of(state._slots, task.toolkit)
    if state.outcome == "finished" and state.turn is not None and task.shape is not None:
        verdict = judge_turn(state.turn, task.toolkit.kinds, task.shape, Verdict())
        state.outcome, state.output = verdict.outcome or "no_answer", verdict.output


@attrs.define(eq=False)
class _Delegation(Policy):
    """Marks the environment of a run's tools. There is one for each run above a sub-agent."""

    max_depth: int
    exceeded: bool = False


def _check_depth(env: Env[Any]) -> None:
    """Once the limit is hit, the runs above delegate no more. If each of them tried again at
    every step, the work would grow as `max_steps` to the power of the depth."""
    if not (above := env.policies(_Delegation)):
        return
    limit = above[0].max_depth
    if len(above) > limit or above[-1].exceeded:
        for run in above:
            run.exceeded = True
        raise ToolFailure(
            f"The depth limit for sub-agents (max_depth={limit}) was reached, so no more can be "
            "started. Do the work without delegating."
        )
