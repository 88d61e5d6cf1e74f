"""What a worker does for an activity: one model turn or one tool call, on Trio.

A job that fails or is stopped ends in a record too, which says how far it got.
"""

import hashlib
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import trio

from uaifx.agents import (
    Budget,
    any_spent,
    budgets_of,
    outcome_of_turn,
    request_for_step,
    turn_within,
)
from uaifx.effect import Env, service
from uaifx.llm import (
    LanguageModel,
    ModelError,
    Ok,
    OverBudgetError,
    ToolResult,
    Turn,
    complete_turn,
    to_json,
)
from uaifx.llm._turn import bill_of
from uaifx.llm._usage import Bill
from uaifx.tools import AnyTool, LocalTool, ToolOutput
from uaifx.tools._run._call import interrupted, not_started
from uaifx.wire._retrying import retry_delay

from ._agents import Definition
from ._errors import DurableError, fault_of
from ._log import Call, Log, call_body
from ._reader import Reader
from ._records import Again, Called, Ended, Job, Record, Turned
from ._service import Service

logger = logging.getLogger("uaifx.temporal")

_MAX_CALLS = 1000
_MAX_RETRY_AFTER = 24 * 3600.0
_CACHED_RUNS = 2000
_CACHED_BYTES = 256 * 2**20


@attrs.define
class _Work:
    """What a job has come to. It is true at every moment, so the job may be stopped at any one."""

    report: Record = attrs.Factory(Again)
    turn: Turn | None = None
    result: ToolResult | None = None
    settled: bool = False
    bills: list[Bill] = attrs.Factory(list)


@attrs.define(eq=False)
class Jobs:
    temporal: Service
    definitions: Mapping[str, Definition]
    env: Env[Any]
    _readers: dict[str, Reader] = attrs.Factory(dict)
    """The least recently used comes first. One that is missing reads its run from the start."""

    async def run(self, job: Job, task_token: bytes, stop: trio.CancelScope) -> Record:
        """Cancelling `stop` stops the model or the tool, but not the reporting."""
        work, time, budgets = _Work(), trio.CancelScope(), budgets_of(self.env)
        time.deadline = min((budget.deadline() for budget in budgets), default=math.inf)
        try:
            with stop, time:
                # Temporal may give a job to a worker that is gone. This tells the two cases apart.
                if job.position is not None and not await self.temporal.claim(task_token, job):
                    return Again()
                log = await self._read_up_to(job)
                definition = self._definition(log.agent)
                if job.position is None:
                    await self._ask_model(work, job, log, definition, budgets)
                elif call := next((one for one in log.calls if one.job == job.serial), None):
                    await self._run_call(work, call, _key_of(job, log), definition)
        except Exception as error:
            if work.result is not None:  # the call may have begun, so it counts as lost
                raise
            logger.error("Run %s failed", job.run.id, exc_info=error)
            work.report = Ended("failed", fault_of(error))
        if (turn := work.turn) is not None:
            if outcome_of_turn(turn) is not None:
                self._readers.pop(job.run.run_id, None)
            kinds = tuple(definition.toolkit.kinds.get(call.name, "") for call in turn.tool_calls)
            body = await self.temporal.store(job.run.id, to_json(turn))
            return Turned(body, turn.finish, kinds, definition.settings)
        if (result := work.result) is not None:
            body = await self.temporal.store(job.run.id, call_body(result, work.bills))
            if not work.settled:
                return Called(body, None, over_budget=time.cancel_called)
            return Called(body, "ok" if isinstance(result, Ok) else result.kind)
        return Ended("over_budget") if time.cancelled_caught else work.report

    async def _ask_model(
        self, work: _Work, job: Job, log: Log, definition: Definition, budgets: list[Budget]
    ) -> None:
        if any_spent(budgets):
            work.report = Ended("over_budget")
            return
        history = (*definition.request.messages, *log.state.history)
        request = request_for_step(
            definition.request, definition.toolkit, self.env, history, log.state.steps
        )
        try:
            async with service(self.env, LanguageModel).stream(request) as events:
                turn = await complete_turn(events)
                if len(turn.tool_calls) <= _MAX_CALLS:
                    work.turn = turn
        except OverBudgetError:
            work.report = Ended("over_budget")
            return
        except ModelError as error:
            delay = retry_delay(error, definition.retry, job.failures, _MAX_RETRY_AFTER)
            if delay is None:
                raise
            logger.warning("Run %s asks again in %.3g s: %s", job.run.id, delay, error)
            work.report = Again(delay, fault_of(error))
            return
        if work.turn is None:
            raise DurableError(f"A turn on Temporal can have at most {_MAX_CALLS} tool calls.")

    async def _run_call(self, work: _Work, call: Call, key: str, definition: Definition) -> None:
        tool, before = definition.toolkit.get(call.call.name), call.result
        began = before == interrupted(call.call)
        if began and not _may_repeat(tool):
            work.result, work.settled = before, True
            return
        batch = definition.toolkit.run(
            [call.call],
            intercept=True,
            earlier=None if call.pending is None else [call.pending],
            answers=call.taken,
            keys=[key],
        )
        untouched = call.pending or not_started(call.call)
        results: Sequence[ToolResult] = [untouched]
        try:
            async with batch.open(self.env) as running:
                results = running.state
                async for event in running:
                    work.settled |= isinstance(event, ToolOutput)
                    if turn := turn_within(event):
                        work.bills.append(bill_of(turn))
        finally:
            (result,) = results
            work.settled |= result not in (untouched, interrupted(call.call))
            # An attempt that did nothing says nothing of the one before it.
            work.result = result if work.settled or result != untouched else before

    def _definition(self, name: str) -> Definition:
        if name not in self.definitions:
            known = ", ".join(self.definitions)
            raise DurableError(f"The worker has no agent named {name[:100]!r}. It has {known}.")
        return self.definitions[name]

    async def _read_up_to(self, job: Job) -> Log:
        key = job.run.run_id
        reader = self._readers.pop(key, None) or Reader(self.temporal, job.run)
        self._readers[key] = reader
        async with reader.lock:
            while reader.log.serial < job.serial and not reader.ended:
                await reader.advance()
        size = sum(one.size for one in self._readers.values())
        while len(self._readers) > 1 and (
            size > _CACHED_BYTES or len(self._readers) > _CACHED_RUNS
        ):
            size -= self._readers.pop(next(iter(self._readers))).size
        return reader.log


def _key_of(job: Job, log: Log) -> str:
    """The idempotency key of a job's call. Another attempt is another job, with another serial."""
    place = f"{job.run.run_id}/{log.state.steps}/{job.position}"
    return hashlib.sha256(place.encode()).hexdigest()[:32]


def _may_repeat(tool: AnyTool[Any] | None) -> bool:
    """Signals and interactions have no effect. A tool that this worker lacks may have had one."""
    return tool.idempotent if isinstance(tool, LocalTool) else tool is not None
