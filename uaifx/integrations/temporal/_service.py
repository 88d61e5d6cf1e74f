"""The requests that we make of Temporal, as Trio functions that raise our errors."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import attrs
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.client import (
    AsyncActivityCancelledError,
    Client,
    WorkflowExecutionStatus,
    WorkflowHandle,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import PayloadLimitsConfig, RPCError, RPCStatusCode

from uaifx.llm import Json, StorageError, decode_json, encode_json

from . import _records as records
from ._bridge import AsyncioThread, open_asyncio_thread
from ._errors import DurableError, RunExists, RunNotFound, Unreachable
from ._history import data_in, fact_of
from ._log import Fact
from ._records import Address, Answered, Body, Job, Owner, Start
from ._workflow import pack

T = TypeVar("T")

_MAX_INLINE_BYTES = 300 * 2**10
_PART_BYTES = 2**20
_QUIET = PayloadLimitsConfig(payloads_warn_size=2 * _PART_BYTES)
_TRANSIENT = {
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
}


@attrs.frozen
class Page:
    facts: list[Fact]
    last_event: int | None
    token: bytes


@attrs.define(eq=False)
class Service:
    thread: AsyncioThread
    client: Client
    task_queue: str

    async def start(self, id: str, start: Start) -> Address:
        handle = await self._ask(
            lambda: self.client.start_workflow(
                records.RUN_WORKFLOW,
                pack(start),
                id=id,
                task_queue=self.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        )
        return Address(id, handle.result_run_id or "")

    async def find(self, id: str) -> Address:
        found = await self._ask(self.client.get_workflow_handle(id).describe)
        if found.workflow_type != records.RUN_WORKFLOW or found.parent_id is not None:
            raise RunNotFound(f"The workflow {id!r} is not a run of an agent.")
        return Address(id, found.run_id)

    async def is_open(self, id: str) -> bool | None:
        """None if there is no such workflow."""
        with suppress(RunNotFound):
            found = await self._ask(self.client.get_workflow_handle(id).describe)
            return found.status == WorkflowExecutionStatus.RUNNING
        return None

    async def count_events(self, address: Address) -> int:
        return (await self._ask(self._handle(address).describe)).history_length

    async def signal(self, address: Address, answered: Answered) -> None:
        with suppress(RunNotFound):  # it has ended, as its history will show
            await self._ask(
                lambda: self._handle(address).signal(records.ANSWER_SIGNAL, pack(answered))
            )

    async def cancel(self, address: Address) -> None:
        with suppress(RunNotFound):
            await self._ask(self._handle(address).cancel)

    async def claim(self, task_token: bytes, job: Job) -> bool:
        """Store an activity's first heartbeat. False if the activity must not begin."""
        with suppress(AsyncActivityCancelledError, RunNotFound, Unreachable):
            handle = self.client.get_async_activity_handle(task_token=task_token)
            await self._ask(lambda: handle.heartbeat(pack(job)))
            return True
        return False

    async def read(self, address: Address, token: bytes) -> Page:
        """The facts after `token`. With none yet, the server holds the request for a while."""

        async def read_page() -> Page:
            request = GetWorkflowExecutionHistoryRequest(
                namespace=self.client.namespace,
                execution=WorkflowExecution(workflow_id=address.id, run_id=address.run_id),
                next_page_token=token,
                wait_new_event=True,
            )
            service, converter = self.client.workflow_service, self.client.data_converter
            reply = await service.get_workflow_execution_history(request, retry=True)
            events = reply.history.events
            facts = [fact for event in events if (fact := await fact_of(event, converter))]
            return Page(facts, events[-1].event_id if events else None, reply.next_page_token)

        return await self._ask(read_page)

    async def store(self, run_id: str, value: Json) -> Body:
        """A body that fits in a payload. The parts of a large one last as long as the run."""
        if len(data := encode_json(value)) <= _MAX_INLINE_BYTES:
            return Body(len(data), value)
        starts = range(0, len(data), _PART_BYTES)
        parts = [await self._store_part(run_id, data[at : at + _PART_BYTES]) for at in starts]
        return Body(len(data), parts=tuple(parts))

    async def load(self, body: Body) -> Json:
        if not body.parts:
            return body.value
        data = b"".join([await self._load_part(id) for id in body.parts])
        try:
            return decode_json(data)
        except ValueError as error:
            raise StorageError(f"The parts of a stored value are damaged: {error}") from None

    async def _store_part(self, run_id: str, data: bytes) -> str:
        id = f"uaifx.part/{os.urandom(16).hex()}"
        part = RawValue(Payload(metadata={"encoding": b"binary/plain"}, data=data))
        await self._ask(
            lambda: self.client.start_workflow(
                records.PART_WORKFLOW,
                pack(Owner(run_id)),
                id=id,
                task_queue=self.task_queue,
                start_signal=records.DATA_SIGNAL,
                start_signal_args=[part],
            )
        )
        return id

    async def _load_part(self, id: str) -> bytes:
        async def read_part() -> bytes:
            history = await self.client.get_workflow_handle(id).fetch_history()
            for event in history.events:
                signal = event.workflow_execution_signaled_event_attributes
                if signal.signal_name == records.DATA_SIGNAL:
                    return await data_in(signal.input.payloads, self.client.data_converter)
            raise RunNotFound

        try:
            return await self._ask(read_part)
        except RunNotFound:
            raise StorageError(f"The workflow {id!r}, which held a value, is gone.") from None

    def _handle(self, address: Address) -> WorkflowHandle[Any, Any]:
        return self.client.get_workflow_handle(address.id, run_id=address.run_id)

    async def _ask(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self.thread.run(request)
        except WorkflowAlreadyStartedError as error:
            raise RunExists(f"There is a run {error.workflow_id!r} already.") from None
        except RPCError as error:
            if error.status in _TRANSIENT:
                raise Unreachable(f"Temporal does not answer: {error.message}") from None
            kind = RunNotFound if error.status == RPCStatusCode.NOT_FOUND else DurableError
            raise kind(f"Temporal says: {error.message}") from None


@asynccontextmanager
async def open_service(
    address: str | None, task_queue: str, options: dict[str, Any]
) -> AsyncIterator[Service]:
    # A key from the environment goes only to the address that is configured beside it.
    try:
        configured = {} if address else ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        problem, _, _ = str(error).partition("\n")  # the rest quotes the file, which holds keys
        raise DurableError(f"Cannot read Temporal's configuration: {problem}") from None
    settings: dict[str, Any] = {
        "target_host": address or "localhost:7233",
        "payload_limits": _QUIET,
        **configured,
        **options,
    }
    async with open_asyncio_thread() as thread:
        try:
            client = await thread.run(lambda: Client.connect(**settings))
        except (RuntimeError, ValueError) as error:
            place = settings["target_host"]
            raise Unreachable(f"Cannot connect to Temporal at {place}: {error}") from None
        yield Service(thread, client, task_queue)
