"""Everything that is stored in Temporal's history. Each payload is one versioned record.

The conversation is stored once, in the `Body` of the record that added to it. The other fields
are the little that the workflow needs to decide, so its state does not grow with the conversation.
"""

from typing import Any, Final, Literal, TypeAlias

import msgspec

from uaifx.agents import Outcome
from uaifx.llm import FailureKind, Finish, StorageError, encode_json
from uaifx.llm._storage import open_document

RUN_WORKFLOW: Final = "uaifx.run"
PART_WORKFLOW: Final = "uaifx.part"
TURN_ACTIVITY: Final = "uaifx.turn"
CALL_ACTIVITY: Final = "uaifx.call"
CHECK_ACTIVITY: Final = "uaifx.check"
ANSWER_SIGNAL: Final = "answer"
DATA_SIGNAL: Final = "data"

_FORMAT = "uaifx.temporal"
_VERSION = 2

Status: TypeAlias = Literal["ok"] | FailureKind


class _Struct(msgspec.Struct, tag=True):
    pass


class Address(_Struct):
    """One execution of a workflow."""

    id: str
    run_id: str


class Body(_Struct):
    """A JSON `value`, or the ids of the workflows that hold the `parts` of a large one."""

    size: int
    value: Any = None
    parts: tuple[str, ...] = ()


class Fault(_Struct):
    message: str
    model_error: str | None = None
    """The name of its class."""
    provider: str | None = None
    status: int | None = None
    request_id: str | None = None
    retry_after: float | None = None


class Start(_Struct):
    """The input of a run. The body is its first messages."""

    agent: str
    body: Body


class Job(_Struct):
    """The input of an activity: the next turn, or the call at `position` of the last one."""

    run: Address
    serial: int
    position: int | None = None
    failures: int = 0
    """How often the model has failed at this turn."""


class Settings(_Struct):
    """From the worker's definition of the agent, so that no caller chooses them."""

    max_steps: int
    concurrency: int
    lost_after: float


class Judged(_Struct):
    """What a turn means for its run. The calls with a status have their result, and do not run."""

    outcome: Outcome | None
    statuses: dict[int, Status]


class Turned(_Struct):
    """A turn finished. `kinds` has the kind of tool for each call.

    The body is the turn with its verdict. Version 1 has no `judged`, and its body is the turn.
    """

    body: Body
    finish: Finish
    kinds: tuple[str, ...]
    settings: Settings
    judged: Judged | None = None


class Called(_Struct):
    """The body is a call's result and bills. No `status` means that it was stopped half-way."""

    body: Body
    status: Status | None
    over_budget: bool = False


class Again(_Struct):
    """The job was not done: its worker stopped, the model failed with `fault`, or the history had
    to be summarised first. Then the body is the summary with its bills."""

    delay: float = 0.0
    fault: Fault | None = None
    body: Body | None = None


class Ended(_Struct):
    outcome: Outcome
    fault: Fault | None = None


class Answered(_Struct):
    """A signal for the call at `position`. Its sender finds it in the history by `receipt`."""

    position: int
    receipt: str
    body: Body


class Slot(_Struct):
    """One call of the last turn."""

    kind: str
    status: Status | None = None
    answered: bool = False
    losses: int = 0


class Progress(_Struct):
    """The workflow's whole state, which is the input of the segment that takes over."""

    run: Address
    segment: int = 1
    serial: int = 0
    steps: int = 0
    failures: int = 0
    losses: int = 0
    settings: Settings | None = None
    calls: list[Slot] | None = None


class Owner(_Struct):
    """The input of a workflow that holds a part of a body: the id of the run that needs it."""

    id: str


Record: TypeAlias = Start | Job | Turned | Called | Again | Ended | Answered | Progress | Owner


def dump_record(record: Record) -> bytes:
    return encode_json(
        {"format": _FORMAT, "version": _VERSION, "record": msgspec.to_builtins(record)}
    )


def load_record(data: bytes) -> Record:
    document = open_document(data, _FORMAT, _VERSION)
    try:
        record: Record = msgspec.convert(document.get("record"), Record, str_keys=True)
    except msgspec.ValidationError as error:
        raise StorageError(f"This {_FORMAT} document is damaged: {error}") from None
    return record
