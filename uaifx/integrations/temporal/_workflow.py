"""The workflows. They must stay deterministic, and replay every history that they ever wrote.

A run whose history is full hands over to a child, the next *segment*, and waits for it.
Continue-as-new would close the old history, which holds the conversation so far, and Temporal
deletes a closed one after its retention period, perhaps while the run waits for a person.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError

from uaifx.agents._decisions import outcome_of_calls, outcome_of_turn
from uaifx.llm import Failure, Ok, StorageError, ToolCall, Turn, assistant

from . import _records as records
from ._agents import DEFAULT_LOST_AFTER
from ._records import (
    Address,
    Again,
    Called,
    Ended,
    Fault,
    Job,
    Judged,
    Progress,
    Record,
    Slot,
    Turned,
)

MAX_LOSSES = 5
_MAX_EVENTS = 10_000
_MAX_BYTES = 10 * 2**20
_NO_TIME_LIMIT = timedelta(days=3650)  # tools and clients have their own timeouts
_LOST = Ended("failed", Fault(f"One turn or call lost its worker {MAX_LOSSES} times."))
_UPLOAD_TIME = timedelta(hours=1)


def pack(record: Record) -> RawValue:
    # The SDK's own converter would sort the keys of arguments and results.
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=records.dump_record(record)))


def unpack(value: RawValue) -> Record:
    return records.load_record(value.payload.data)


@workflow.defn(name=records.RUN_WORKFLOW, sandboxed=False)
class RunWorkflow:
    @workflow.init
    def __init__(self, input: RawValue) -> None:
        given, info = unpack(input), workflow.info()
        fresh = Progress(Address(info.workflow_id, info.run_id))
        self._progress = given if isinstance(given, Progress) else fresh
        self._running: dict[int | None, workflow.ActivityHandle[RawValue]] = {}

    @workflow.signal(name=records.ANSWER_SIGNAL)
    def answer(self, signal: RawValue) -> None:
        """Only wakes the call. `Log` judges the answer, and without one the call waits on."""
        with suppress(StorageError):
            answered, calls = unpack(signal), self._progress.calls or []
            if isinstance(answered, records.Answered) and 0 <= answered.position < len(calls):
                calls[answered.position].answered = True

    @workflow.run
    async def run(self, input: RawValue) -> RawValue:
        ended = None
        try:
            while ended is None and not _is_full():
                calls = self._progress.calls
                ended = await (self._ask_model() if calls is None else self._run_calls(calls))
        except asyncio.CancelledError:
            await self._stop_jobs()
            raise
        if ended is None:
            return await self._hand_over()
        await self._stop_jobs()
        if ended.fault is not None:
            raise ApplicationError(ended.fault.message, pack(ended), non_retryable=True)
        return pack(ended)

    async def _ask_model(self) -> Ended | None:
        progress = self._progress
        await workflow.wait_condition(self._start(records.TURN_ACTIVITY, None).done)
        match self._report(None):
            case Turned(finish=finish, kinds=kinds, settings=settings, judged=judged):
                progress.steps += 1
                progress.failures = progress.losses = 0
                calls = [Slot(kind) for kind in kinds]
                progress.settings, progress.calls = settings, calls
                if judged is None:  # version 1 left the verdict to the workflow
                    judged = Judged(outcome_of_turn(Turn(assistant(*_outline(calls)), finish)), {})
                for position, status in judged.statuses.items():
                    calls[position].status = status
                return judged.outcome and Ended(judged.outcome)
            case Again(delay=delay, fault=fault):
                progress.failures += fault is not None
                if delay:
                    await workflow.sleep(delay)
            case Ended() as ended:
                return ended
            case _:
                progress.losses += 1
        return _LOST if progress.losses >= MAX_LOSSES else None

    async def _run_calls(self, calls: list[Slot]) -> Ended | None:
        progress, running, settings = self._progress, self._running, self._progress.settings
        assert settings is not None

        def due() -> list[int]:
            waiting = [at for at, slot in enumerate(calls) if _is_due(slot) and at not in running]
            return [] if _is_full() else waiting[: settings.concurrency - len(running)]

        def finished() -> list[int]:
            return [at for at, job in running.items() if at is not None and job.done()]

        while running or not _is_full():
            for position in due():
                calls[position].status, calls[position].answered = None, False
                self._start(records.CALL_ACTIVITY, position)
            if not running:
                results = [
                    Ok() if slot.status in ("ok", None) else Failure(slot.status, "")
                    for slot in calls
                ]
                kinds = {slot.kind: slot.kind for slot in calls}
                steps_left = settings.max_steps - progress.steps
                outcome = outcome_of_calls(_outline(calls), results, kinds, steps_left)
                if outcome != "suspended":
                    progress.calls = None
                    return outcome and Ended(outcome)
            await workflow.wait_condition(
                lambda: bool(finished() or due() or (_is_full() and not running))
            )
            for position in finished():
                if ended := _settle(calls[position], self._report(position)):
                    return ended
        return None

    def _start(self, activity: str, position: int | None) -> "workflow.ActivityHandle[RawValue]":
        progress = self._progress
        progress.serial += 1
        lost_after = progress.settings.lost_after if progress.settings else DEFAULT_LOST_AFTER
        job = self._running[position] = workflow.start_activity(
            activity,
            pack(Job(progress.run, progress.serial, position, progress.failures)),
            result_type=RawValue,
            start_to_close_timeout=_NO_TIME_LIMIT,
            heartbeat_timeout=timedelta(seconds=lost_after),
            # Temporal's own retries leave no event, so a call that began could pass for unstarted.
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return job

    def _report(self, position: int | None) -> Record | None:
        """What a finished job said, or None if its worker was lost."""
        try:
            return unpack(self._running.pop(position).result())
        except ActivityError:
            return None

    async def _stop_jobs(self) -> None:
        """Wait for each to end, so that the history has its true result."""
        for job in self._running.values():
            job.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _hand_over(self) -> RawValue:
        progress = self._progress
        progress.segment += 1
        starting = asyncio.create_task(
            workflow.start_child_workflow(
                records.RUN_WORKFLOW,
                pack(progress),
                id=f"{progress.run.id}/{progress.run.run_id}/{progress.segment}",
                result_type=RawValue,
            )
        )
        try:
            await workflow.wait_condition(starting.done)
        except asyncio.CancelledError:
            # Ending now would terminate the child, which then loses the results of its jobs.
            (await starting).cancel()
        try:
            result: RawValue = await starting.result()
        except ChildWorkflowError as error:
            raise error.cause or error from None
        return result


def _is_full() -> bool:
    info = workflow.info()
    return (
        info.is_continue_as_new_suggested()
        or info.get_current_history_length() > _MAX_EVENTS
        or info.get_current_history_size() > _MAX_BYTES
    )


def _is_due(slot: Slot) -> bool:
    return slot.status is None or (slot.status == "pending" and slot.answered)


def _outline(calls: list[Slot]) -> list[ToolCall]:
    """All that the decisions need of calls. Each is named after the kind of its tool."""
    return [ToolCall("", slot.kind) for slot in calls]


def _settle(slot: Slot, report: Record | None) -> Ended | None:
    match report:
        case Called(over_budget=True):
            return Ended("over_budget")
        case Called():
            slot.status = report.status
        case Ended():
            return report
        case None:
            slot.losses += 1
    return _LOST if slot.losses >= MAX_LOSSES else None


@workflow.defn(name=records.PART_WORKFLOW, sandboxed=False)
class PartWorkflow:
    """Holds one part of a large body in its history, by staying open for as long as its run."""

    @workflow.signal(name=records.DATA_SIGNAL)
    def data(self, part: RawValue) -> None:
        """The part comes as a signal because a worker keeps a workflow's input in memory."""

    @workflow.run
    async def run(self, owner: RawValue) -> None:
        pause = timedelta(seconds=2)
        while True:
            await workflow.sleep(pause)
            is_open: Any = await workflow.execute_activity(
                records.CHECK_ACTIVITY, owner, start_to_close_timeout=timedelta(minutes=1)
            )
            # A run starts only once its first messages are stored.
            young = workflow.now() - workflow.info().workflow_start_time < _UPLOAD_TIME
            if not (young if is_open is None else is_open):
                return
            pause = min(pause * 4, timedelta(days=7))


WORKFLOWS = (RunWorkflow, PartWorkflow)
