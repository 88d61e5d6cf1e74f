"""The life of one call, as a state machine.

Theory of operation
-------------------

A run may be cancelled at any checkpoint, and a process may die between any two lines. Neither
leaves time to tidy up, so a call has a result at every moment, and that result is true:

    state       what is going on                     the call's result
    ----------  -----------------------------------  ------------------------------------------
    queued      none of its code has run             `cancelled`, or its earlier `pending`
    asking      a person is being asked              the same; `interrupted` once a handler began
    begun       its middleware or handler may run    `interrupted`
    suspended   it waits for a later run             `pending`, with all that resuming needs
    ended       nothing more will happen             its own `Ok` or `Failure`

A cancellation is not a transition. The call stays where it is, and its result stands. A run that
resumes a suspended call gives it a new life, which starts as queued and has the same key.
`_TRANSITIONS` lists the moves. `Gate` makes those that concern questions, `Invocation` begins a
call, and `Batch` ends it. Nothing else changes a result.

Each move is first put to the environment's observers, and takes effect when they have returned.
That is how a journal makes "begun" durable before any of the call's code starts. If an observer
raises, the call is halted: it starts nothing more, whatever its middleware tries, and the error
leaves the batch. So does each enclosing call that this observer watches. Only the last move takes
effect regardless, since it tells of something that has already happened.

A call that has begun is *repeatable* for as long as everything that began within it is idempotent.
Until a call is no longer repeatable, observers are given a `pending` result from which it can go
on after a crash.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, final

import attrs
import trio

from uaifx._frozen import frozen
from uaifx.effect import Env, Policy
from uaifx.llm import Failure, ToolCall, ToolResult

from .._middleware import Middleware
from .._policy._questions import Answer, Question
from .._policy._suspension import Suspension
from .._tool import LocalTool

CallState: TypeAlias = Literal["queued", "asking", "begun", "suspended", "ended"]
"""Where a call is in its life. `suspended` and `ended` are final."""

_TRANSITIONS: Mapping[CallState, tuple[CallState, ...]] = {
    "queued": ("asking", "begun", "suspended", "ended"),
    # An answer leads back to where the call was. Middleware may forward twice at once, so a second
    # question can come before the first is answered.
    "asking": ("queued", "asking", "begun", "suspended", "ended"),
    # A call begins again only when it stops being repeatable. A retry is no move.
    "begun": ("asking", "begun", "suspended", "ended"),
    "suspended": (),
    "ended": (),
}

PENDING = Failure("pending", "This call waits for an answer that has not been given.")
_NEW = Suspension()


def not_started(call: ToolCall) -> Failure:
    reason = "The run ended before this call began. It had no effect."
    return Failure("cancelled", reason, call_id=call.id, name=call.name)


def interrupted(call: ToolCall) -> Failure:
    reason = "The run ended while this call was running. It may have taken effect."
    return Failure("interrupted", reason, call_id=call.id, name=call.name)


@final
@frozen
class CallRef:
    """Tells one call from all others, which a model's own ids do not.

    Attributes:
        call: The call as it was made, before any middleware changed it.
        key: Its `ctx.idempotency_key`.
        position: Its place among the calls that were given to `Toolkit.run`.
    """

    call: ToolCall
    key: str
    position: int


@final
@frozen
class Transition:
    """A call is about to move from the state `before` to `state`.

    Attributes:
        path: The calls that it runs within, outermost first, and then the call itself. It starts
            where the observer was added to the environment.
        result: What is true of the call if nothing more is heard of it.
        resumption: A `pending` result from which the call may go on after a crash, with its key
            and its approvals. It is None if that could repeat an effect, or if the call is over.
        question: What is being asked, if `state` is `asking`.
        answers: The answers that the call has taken in this run.
    """

    path: tuple[CallRef, ...]
    before: CallState
    state: CallState
    result: ToolResult
    resumption: Failure | None = None
    question: Question | None = None
    answers: tuple[Answer, ...] = ()


class CallObserver(Policy):
    """Subclass it to follow every call under an environment, those of sub-agents too.

    ```python
    class Audit(CallObserver):
        async def on_transition(self, transition: Transition) -> None:
            await log.append(transition.path[-1].key, transition.state)

    env = env.with_policy(Audit())
    ```
    """

    __slots__ = ()

    async def on_transition(self, transition: Transition) -> None:
        """Is awaited before the transition takes effect, in the task of the call.

        If it raises, the call starts nothing more, and the run ends with that exception. A call
        that is cancelled has no further transition. One that finishes as it is being cancelled is
        still reported, but an `await` here then raises `trio.Cancelled`.
        """

    def around(
        self,
        path: tuple[CallRef, ...],
        code: LocalTool[Any] | Middleware[Any],
        function: Callable[..., Any],
    ) -> Callable[..., Any]:
        """What to run in place of `function`, the handler of `code`. It lets a test add faults."""
        return function


@final
@frozen(eq=False)
class Rehearsal(Policy):
    """Marks one of many trials of a scenario. Default time limits are off, so a hang shows."""

    observer: CallObserver

    def added_to(self, env: Env[Any]) -> Env[Any]:
        if self in env.policies(Rehearsal):
            return env
        return env.with_policy(self).with_policy(self.observer)


REHEARSAL: trio.lowlevel.RunVar[Rehearsal | None] = trio.lowlevel.RunVar("uaifx rehearsal", None)
"""Set by a trial, which must also see the calls of code that makes an environment of its own."""


class CallLife:
    def __init__(
        self,
        call: ToolCall,
        key: str | None,
        earlier: Suspension | None,
        results: list[ToolResult],
        position: int,
        parent: "CallLife | None",
        observers: Sequence[CallObserver],
        can_suspend: bool,
    ) -> None:
        self.state: CallState = "queued"
        self.memory = earlier or _NEW
        """What the call would need in order to go on in a later run."""
        self.ref = CallRef(call, self.memory.key or key or os.urandom(16).hex(), position)
        self.observers = observers
        self.can_suspend = can_suspend
        self.answers: tuple[Answer, ...] = ()
        self.started = False
        """Whether any middleware or handler has run."""
        self.handling: tuple[ToolCall, ...] = ()
        """What handlers have begun on, and have not suspended."""
        self.halted: Exception | None = None
        self.results = results
        """The batch's, until the call is over."""
        self._untouched = results[position]
        self._parent = parent
        self._repeatable = self.memory.work is None  # going on with work spends its answers
        self._unconfirmed = 0
        """How many moves the observers are still being told of, or were when that was cancelled."""

    async def ask(self, question: Question) -> None:
        await self._move("asking", question)

    async def carry_on(self) -> None:
        """The question is no longer open."""
        if self.started or self.state == "asking":
            await self._move("begun" if self.started else "queued")

    async def begin(self, idempotent: bool, handling: ToolCall | None = None) -> None:
        """Returns once middleware may run or, given the call that it is `handling`, a handler."""
        if handling is not None:
            self.handling += (handling,)
        known = self.state == "begun" and not (self._unconfirmed or self.halted)
        if not idempotent:
            known &= not self._repeatable
            self._repeatable = False
            if self._parent is not None:
                await self._parent._stop_being_repeatable()
        if not known:
            await self._move("begun")
        self.started = True

    async def end(self, result: ToolResult) -> None:
        state: CallState = "ended"
        if isinstance(result, Failure) and result.kind == "pending":
            state, result = "suspended", self._pending(self.memory, result)
        try:
            if self.observers:
                await self._tell(state, result)
        finally:
            self.state, self.results[self.ref.position] = state, result

    def path_for(self, observer: CallObserver) -> tuple[CallRef, ...]:
        return tuple(life.ref for life in reversed(self._watched_by(observer)))

    @property
    def _is_over(self) -> bool:
        """A task that the call started in someone else's nursery may outlive it."""
        return not (self.results and _TRANSITIONS[self.state])

    async def _stop_being_repeatable(self) -> None:
        if self._parent is not None:
            await self._parent._stop_being_repeatable()
        if not self._is_over and (self._repeatable or self._unconfirmed):
            self._repeatable = False
            await self._move("begun")

    async def _move(self, state: CallState, question: Question | None = None) -> None:
        if self.observers:
            if self._is_over:
                raise RuntimeError(f"The call of {self.ref.call.name} is over, and cannot go on.")
            self._unconfirmed += 1
            await self._tell(state, self._result_in(state), question)
            await trio.lowlevel.checkpoint_if_cancelled()
            self._unconfirmed -= 1
        if not self._is_over:
            assert state in _TRANSITIONS[self.state], (self.state, state)
            self.state, self.results[self.ref.position] = state, self._result_in(state)

    def _result_in(self, state: CallState) -> ToolResult:
        return interrupted(self.ref.call) if state == "begun" or self.handling else self._untouched

    async def _tell(
        self, state: CallState, result: ToolResult, question: Question | None = None
    ) -> None:
        if self.halted is not None:
            raise self.halted
        resumption = self._resumption_in(state, question)
        for observer in self.observers:
            path = self.path_for(observer)
            try:
                await observer.on_transition(
                    Transition(path, self.state, state, result, resumption, question, self.answers)
                )
            except Exception as error:
                for life in self._watched_by(observer):
                    life.halted = life.halted or error
                raise

    def _resumption_in(self, state: CallState, question: Question | None) -> Failure | None:
        if not (self.can_suspend and _TRANSITIONS[state]):
            return None
        if state == "begun" or self.handling:
            return self._pending(self.memory) if self._repeatable else None
        return self._pending(attrs.evolve(self.memory, question=question))

    def _pending(self, memory: Suspension, result: Failure = PENDING) -> Failure:
        call, saved = self.ref.call, attrs.evolve(memory, key=self.ref.key).to_json()
        return attrs.evolve(result, call_id=call.id, name=call.name, suspension=saved)

    def _watched_by(self, observer: CallObserver) -> list["CallLife"]:
        """This call, and outwards from it."""
        lives = [self]
        while (outer := lives[-1]._parent) and any(one is observer for one in outer.observers):
            lives.append(outer)
        return lives
