"""Keeps a call from running twice when a run is retried, or opened again with the same answers."""

import weakref
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import trio

from uaifx.effect import Env
from uaifx.effect._effect import Attempts
from uaifx.llm import Message, encode_json
from uaifx.llm._memo import memoized
from uaifx.tools import Answer, RunScope
from uaifx.tools._run._call import Rehearsal

from ._recorder import Recorder
from ._round import Slot
from ._state import AgentState

_RESUMPTIONS_PER_RETRY = 1000  # a retry may be around a whole service
_SPENT_UNDER_RETRY: "weakref.WeakKeyDictionary[Attempts, dict[Hashable, SpentAnswers]]" = (
    weakref.WeakKeyDictionary()
)


class EarlierRun(NamedTuple):
    number: int
    """That of its attempt."""
    state: AgentState
    run_ids: frozenset[str]
    """Its own and those of the attempts before it. A journal that has one has their prompt."""


class EarlierRuns:
    """The runs of one stream that `Effect.retry` must not start over."""

    def __init__(self) -> None:
        self._kept: weakref.WeakKeyDictionary[Attempts, list[EarlierRun]] = (
            weakref.WeakKeyDictionary()
        )

    def peek(self, env: Env) -> EarlierRun | None:
        for retry in env.policies(Attempts):
            if (kept := self._kept.get(retry)) and kept[0].number < retry.number:
                return kept[0]
        return None

    def forget(self, env: Env, attempt: EarlierRun) -> None:
        for retry in env.policies(Attempts):
            kept = self._kept.get(retry, [])
            kept[:] = [one for one in kept if one.state is not attempt.state]

    def keep(self, env: Env, record: Recorder, earlier: EarlierRun | None) -> None:
        run_ids = frozenset([record.run_id, *(earlier.run_ids if earlier else ())])
        for retry in env.policies(Attempts):
            self._kept.setdefault(retry, []).append(EarlierRun(retry.number, record.state, run_ids))


class SpentAnswers:
    """What came of the answers to one suspended history, so that each starts its call once.

    It lives as long as the message with the pending results, or as an `Effect.retry` whose
    attempts may each load that message anew. Across processes it takes a journal.
    """

    def __init__(self, _message: Message) -> None:
        self._lock = trio.Lock()
        self._spent_on: dict[Hashable, Slot] = {}

    @staticmethod
    def of(message: Message, answers: Iterable[Answer], env: Env) -> "SpentAnswers":
        spent = memoized([message], (SpentAnswers, *env.policies(Rehearsal)), SpentAnswers)[0]
        # A sub-agent is given its caller's answers, so the depth is part of the key.
        key = (len(env.policies(RunScope)), *(answer.question_id for answer in answers))
        for retry in env.policies(Attempts)[:1]:
            known = _SPENT_UNDER_RETRY.setdefault(retry, {})
            spent = known.setdefault(key, spent)
            if len(known) > _RESUMPTIONS_PER_RETRY:
                del known[next(iter(known))]
        return spent

    @asynccontextmanager
    async def spending(self, slots: Sequence[Slot]) -> AsyncIterator[None]:
        """A block in which to run `slots`. A run that holds the same history waits for its end."""
        async with self._lock:
            self.catch_up(slots)
            self._spent_on |= {_key(answer): slot for slot in slots for answer in slot.answers}
            yield

    def catch_up(self, slots: Sequence[Slot]) -> None:
        """Give each call the result that an earlier run got with the same answer."""
        if self._lock.locked() and self._lock.statistics().owner != trio.lowlevel.current_task():
            return
        for slot in slots:
            for answer in (given := slot.answers):
                if (other := self._spent_on.get(_key(answer))) and answer not in other.answers:
                    slot.settle(other.result)
                    still_open = [question.id for question in slot.questions]
                    for unspent in given:
                        if unspent.question_id in still_open and unspent not in other.taken:
                            slot.take(unspent)
                    break


def _key(answer: Answer) -> Hashable:
    return answer.question_id, answer.approved, encode_json(answer.value)
