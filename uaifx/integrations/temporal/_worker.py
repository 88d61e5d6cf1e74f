"""The SDK's worker, with activities that run on the Trio loop that opened it.

The SDK has a thread of its own, so it would look alive while that loop is blocked. It therefore
takes a job, and sends a heartbeat, only after the loop has had a turn.
"""

import asyncio
import functools
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import trio
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotPermit,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerTuner,
)

from uaifx.effect import Env, open_plain_nursery

from ._agents import Definition
from ._bridge import TrioTasks
from ._errors import DurableError, fault_of
from ._jobs import Jobs
from ._records import CALL_ACTIVITY, CHECK_ACTIVITY, TURN_ACTIVITY, Job, Owner
from ._service import Service
from ._workflow import WORKFLOWS, pack, unpack

logger = logging.getLogger("uaifx.temporal")

_HEARTBEAT = timedelta(seconds=0.5)  # a cancellation comes as the reply to one
_BEATS_PER_SECOND = 40  # of all jobs together, since each is a write to Temporal's database
_REPORTING_SECONDS = 15.0


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_worker(
    service: Service,
    definitions: Mapping[str, Definition],
    env: Env[Any],
    max_jobs: int,
    drain: float,
) -> AsyncIterator[None]:
    stopping, stopped, life = trio.Event(), trio.Event(), trio.CancelScope(shield=True)

    async def work(tasks: TrioTasks) -> None:
        activities = _activities(tasks, Jobs(service, definitions, env))
        # Shielded, since a job that was cancelled must still tell Temporal how far it got.
        try:
            with life, ThreadPoolExecutor(4, "uaifx.workflow") as threads:
                make = functools.partial(
                    _make_worker, service, activities, threads, tasks, max_jobs
                )
                worker = await service.thread.run(make)
                async with open_plain_nursery() as nursery:
                    nursery.start_soon(_run, service, worker)
                    await stopping.wait()
                    await service.thread.run(worker.shutdown)
        finally:
            stopped.set()

    await trio.lowlevel.checkpoint()
    async with open_plain_nursery() as nursery:
        tasks = TrioTasks(nursery)
        nursery.start_soon(work, tasks)
        try:
            yield
            stopping.set()
            with trio.move_on_after(drain):
                await stopped.wait()
        finally:
            stopping.set()
            tasks.stop_all()
            life.relative_deadline = _REPORTING_SECONDS


async def _run(service: Service, worker: Worker) -> None:
    try:
        await service.thread.run(worker.run)
    except RuntimeError as error:
        raise DurableError(f"The Temporal worker failed: {error.__cause__ or error}") from error


async def _make_worker(
    service: Service,
    activities: list[Callable[..., Any]],
    threads: ThreadPoolExecutor,
    tasks: TrioTasks,
    max_jobs: int,
) -> Worker:
    other_slots = FixedSizeSlotSupplier(100)  # the SDK's default
    return Worker(
        service.client,
        task_queue=service.task_queue,
        workflows=WORKFLOWS,
        activities=activities,
        workflow_runner=UnsandboxedWorkflowRunner(),
        workflow_task_executor=threads,
        tuner=WorkerTuner.create_composite(
            activity_supplier=_JobSlots(tasks, max_jobs),
            workflow_supplier=other_slots,
            local_activity_supplier=other_slots,
            nexus_supplier=other_slots,
        ),
        max_heartbeat_throttle_interval=_HEARTBEAT,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        graceful_shutdown_timeout=timedelta(days=365),  # `open_worker` stops the jobs itself
    )


class _JobSlots(CustomSlotSupplier):
    def __init__(self, tasks: TrioTasks, count: int) -> None:
        self._tasks = tasks
        self._free = asyncio.Semaphore(count)
        self._loop = asyncio.get_running_loop()

    async def reserve_slot(self, ctx: object) -> SlotPermit:
        await self._free.acquire()
        try:
            await self._tasks.checkpoint()
        except BaseException:
            self._free.release()
            raise
        return SlotPermit()

    def try_reserve_slot(self, ctx: object) -> None:
        """No job is taken without that wait."""

    def mark_slot_used(self, ctx: object) -> None:
        pass

    def release_slot(self, ctx: object) -> None:
        with suppress(RuntimeError):  # the SDK's own threads may outlive the loop
            self._loop.call_soon_threadsafe(self._free.release)


def _activities(tasks: TrioTasks, jobs: Jobs) -> list[Callable[..., Any]]:
    beats: set[asyncio.Task[None]] = set()

    async def perform(input: RawValue) -> RawValue:
        beats.add(beating := asyncio.create_task(_beat(tasks, input, beats)))
        try:
            job, token = unpack(input), activity.info().task_token
            assert isinstance(job, Job)
            return pack(await tasks.run(functools.partial(jobs.run, job, token)))
        except Exception as error:
            logger.exception("A job could not be read or reported")
            fault = fault_of(error)
        finally:
            beating.cancel()
            beats.remove(beating)
        raise ApplicationError(fault.message)  # out here, it has no cause for the SDK to store

    @activity.defn(name=TURN_ACTIVITY)
    async def turn(input: RawValue) -> RawValue:
        return await perform(input)

    @activity.defn(name=CALL_ACTIVITY)
    async def call(input: RawValue) -> RawValue:
        return await perform(input)

    @activity.defn(name=CHECK_ACTIVITY)
    async def check(input: RawValue) -> bool | None:
        owner = unpack(input)
        assert isinstance(owner, Owner)
        return await tasks.run(lambda _: jobs.temporal.is_open(owner.id))

    return [turn, call, check]


async def _beat(tasks: TrioTasks, job: RawValue, running: Sized) -> None:
    """Each beat has details, since one without would erase the sign that the job has begun."""
    lost_after = (activity.info().heartbeat_timeout or _HEARTBEAT).total_seconds()
    while True:
        await asyncio.sleep(seconds_between_beats(len(running), lost_after))
        await tasks.checkpoint()
        activity.heartbeat(job)


def seconds_between_beats(jobs: int, lost_after: float) -> float:
    return max(_HEARTBEAT.total_seconds(), min(jobs / _BEATS_PER_SECOND, lost_after / 4))
