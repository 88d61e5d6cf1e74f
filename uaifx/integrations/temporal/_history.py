"""Picks the facts of a run out of the events of a Temporal history."""

from collections.abc import Sequence
from contextlib import suppress

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from uaifx.llm import StorageError

from ._errors import RunNotFound
from ._log import Closing, Fact, Lost
from ._records import (
    ANSWER_SIGNAL,
    RUN_WORKFLOW,
    Address,
    Answered,
    Ended,
    Fault,
    Record,
    load_record,
)

_FAILED = Ended("failed", Fault("The workflow failed. Temporal's history says why."))


async def data_in(payloads: Sequence[Payload], converter: DataConverter) -> bytes:
    """The first payload, through the connection's codec if it has one."""
    if converter.payload_codec is not None:
        payloads = await converter.payload_codec.decode(payloads)
    return payloads[0].data if payloads else b""


async def fact_of(event: HistoryEvent, converter: DataConverter) -> Fact | None:
    async def record(payloads: Sequence[Payload]) -> Record:
        return load_record(await data_in(payloads, converter))

    if (name := event.WhichOneof("attributes")) is None:
        return None
    details = getattr(event, name)
    match name.removesuffix("_event_attributes"):
        case "workflow_execution_started":
            if details.workflow_type.name != RUN_WORKFLOW:
                raise RunNotFound("The workflow with this id is not a run of an agent.")
            return Fact(await record(details.input.payloads))
        case "activity_task_scheduled":
            return Fact(await record(details.input.payloads), event.event_id)
        case "activity_task_completed":
            return Fact(await record(details.result.payloads), details.scheduled_event_id)
        case "activity_task_timed_out":  # no call begins before its first heartbeat is stored
            heard = details.failure.timeout_failure_info.last_heartbeat_details.payloads
            return Fact(Lost(began=bool(heard)), details.scheduled_event_id)
        case "activity_task_failed" | "activity_task_canceled":
            return Fact(Lost(began=details.started_event_id > 0), details.scheduled_event_id)
        case "workflow_execution_signaled" if details.signal_name == ANSWER_SIGNAL:
            with suppress(StorageError):  # a stray signal must not make the run unreadable
                if isinstance(answered := await record(details.input.payloads), Answered):
                    return Fact(answered)
        case "workflow_execution_cancel_requested":
            return Fact(Closing(cancelled=True))
        case "start_child_workflow_execution_initiated":
            return Fact(Closing(cancelled=False))
        case "child_workflow_execution_started":
            child = details.workflow_execution
            return Fact(Address(child.workflow_id, child.run_id))
        case "workflow_execution_completed":
            return Fact(await record(details.result.payloads))
        case "workflow_execution_failed":
            payloads = details.failure.application_failure_info.details.payloads
            return Fact(await record(payloads) if payloads else _FAILED)
        case (
            "workflow_execution_canceled"
            | "workflow_execution_terminated"
            | "workflow_execution_timed_out"
        ):
            return Fact(Ended("cancelled"))
    return None
