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

from uaifx.agents._asking import Asker
from uaifx.agents._decisions import any_spent, budgets_of, judge_turn
from uaifx.effect import Env
from uaifx.llm import ContextLengthError, Message, ModelError, Ok, OverBudgetError, ToolResult, Turn
from uaifx.llm._language_model import Payer
from uaifx.llm._relay import Relay
from uaifx.llm._usage import Bill
from uaifx.tools import AnyTool, LocalTool, RunScope, ToolOutput
from uaifx.tools._run._call import interrupted, not_started
from uaifx.wire._retrying import retry_delay

from ._agents import Definition
from ._errors import DurableError, fault_of
from ._log import Call, Log, call_body, summary_body, turn_body
from ._reader import Reader
from ._records import Again, Called, Ended, Job, Judged, Record, Status, Turned
from ._service import Service

logger = logging.getLogger("uaifx.temporal")

_MAX_CALLS = 1000
_MAX_RETRY_AFTER = 24 * 3600.0
_MAX_SUMMARIES = 6
_CACHED_RUNS = 2000
_CACHED_BYTES = 256 * 2**20


@attrs.define
class _Work:
    """What a job has come to. It is true at every moment, so the job may be stopped at any one."""

    report: Record = attrs.Factory(Again)
    turn: Turn | None = None
    summary: Message | None = None
    result: ToolResult | None = None
    settled: bool = False
    bills: list[Bill] = attrs.Factory(list)


@attrs.define(eq=False)
class _Cached:
    """What a worker remembers of a run. Losing it costs only time."""

    reader: Reader
    scope: RunScope = attrs.Factory(RunScope)
    asker: Asker | None = None
    """It learns the size of the model's window from refusals."""


@attrs.define(eq=False)
class Jobs:
    temporal: Service
    definitions: Mapping[str, Definition]
    env: Env[Any]
    _runs: dict[str, _Cached] = attrs.Factory(dict)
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
                run = await self._read_up_to(job)
                log = run.reader.log
                definition = self._definition(log.agent)
                if job.position is None:
                    await self._ask_model(work, job, run, definition)
                elif call := next((one for one in log.calls if one.job == job.serial), None):
                    env = self.env.with_policy(Payer(work.bills.append)).with_policy(run.scope)
                    await _run_call(work, call, _key_of(job, log), definition, env)
            if (turn := work.turn) is not None:
                verdict = judge_turn(turn, definition.toolkit.kinds, definition.shape, log.verdict)
                judged = turn_body(turn, verdict)
        except Exception as error:
            if work.result is not None:  # the call may have begun, so it counts as lost
                raise
            logger.error("Run %s failed", job.run.id, exc_info=error)
            return Ended("failed", fault_of(error))
        if turn is not None:
            if verdict.outcome is not None:
                self._runs.pop(job.run.run_id, None)
            return Turned(
                await self.temporal.store(job.run.id, judged),
                turn.finish,
                tuple(definition.toolkit.kinds.get(call.name, "") for call in turn.tool_calls),
                definition.settings,
                Judged(verdict.outcome, {at: _status(one) for at, one in verdict.results.items()}),
            )
        if work.summary is not None:
            summarised = summary_body(work.summary, work.bills)
            return Again(body=await self.temporal.store(job.run.id, summarised))
        if (result := work.result) is not None:
            body = await self.temporal.store(job.run.id, call_body(result, work.bills))
            if not work.settled:
                return Called(body, None, over_budget=time.cancel_called)
            return Called(body, _status(result))
        return Ended("over_budget") if time.cancelled_caught else work.report

    async def _ask_model(self, work: _Work, job: Job, run: _Cached, definition: Definition) -> None:
        if any_spent(budgets_of(self.env)):
            work.report = Ended("over_budget")
            return
        log, asking = run.reader.log, trio.CancelScope()

        async def end_with(summary: Message) -> None:
            """The turn is left to the next job, so that no loss of a worker costs the summary."""
            if log.summaries >= _MAX_SUMMARIES:
                raise ContextLengthError("The history is too long, however it is summarised.")
            work.summary = summary
            asking.cancel()
            await trio.lowlevel.checkpoint()

        request, toolkit, bill = definition.request, definition.toolkit, work.bills.append
        asker = run.asker or Asker(self.env, request, toolkit, definition.shape, bill, end_with)
        run.asker, asker.on_bill, asker.on_summary = asker, bill, end_with
        history = (*request.messages, *log.state.history)
        try:
            with asking:
                turn = await asker.next_turn(Relay(), history, log.state.steps, log.verdict)
                if len(turn.tool_calls) > _MAX_CALLS:
                    raise DurableError(
                        f"A turn on Temporal can have at most {_MAX_CALLS} tool calls."
                    )
                work.turn = turn
        except OverBudgetError:
            work.report = Ended("over_budget")
        except ModelError as error:
            delay = retry_delay(error, definition.retry, job.failures, _MAX_RETRY_AFTER)
            if delay is None:
                raise
            logger.warning("Run %s asks again in %.3g s: %s", job.run.id, delay, error)
            work.report = Again(delay, fault_of(error))

    def _definition(self, name: str) -> Definition:
        if name not in self.definitions:
            known = ", ".join(self.definitions)
            raise DurableError(f"The worker has no agent named {name[:100]!r}. It has {known}.")
        return self.definitions[name]

    async def _read_up_to(self, job: Job) -> _Cached:
        key, runs = job.run.run_id, self._runs
        run = runs.pop(key) if key in runs else _Cached(Reader(self.temporal, job.run))
        runs[key] = run
        async with run.reader.lock:
            while run.reader.log.serial < job.serial and not run.reader.ended:
                await run.reader.advance()
        size = sum(one.reader.size for one in runs.values())
        while len(runs) > 1 and (size > _CACHED_BYTES or len(runs) > _CACHED_RUNS):
            size -= runs.pop(next(iter(runs))).reader.size
        return run


async def _run_call(
    work: _Work, call: Call, key: str, definition: Definition, env: Env[Any]
) -> None:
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
        async with batch.open(env) as running:
            results = running.state
            async for event in running:
                work.settled |= isinstance(event, ToolOutput)
    finally:
        (result,) = results
        work.settled |= result not in (untouched, interrupted(call.call))
        # An attempt that did nothing says nothing of the one before it.
        work.result = result if work.settled or result != untouched else before


def _status(result: ToolResult) -> Status:
    return "ok" if isinstance(result, Ok) else result.kind


def _key_of(job: Job, log: Log) -> str:
    """The idempotency key of a job's call. Another attempt is another job, with another serial."""
    place = f"{job.run.run_id}/{log.state.steps}/{job.position}"
    return hashlib.sha256(place.encode()).hexdigest()[:32]


def _may_repeat(tool: AnyTool[Any] | None) -> bool:
    """Signals and interactions have no effect. A tool that this worker lacks may have had one."""
    return tool.idempotent if isinstance(tool, LocalTool) else tool is not None
