"""Someone who approves, denies or answers a run's questions, at once or late."""

import trio

from uaifx.tools import Answer, Asked, Question

from .._engine._scheduler import PLACE
from ._arguments import planned_value
from ._plan import Choices
from ._timeline import Timeline
from ._waits import Waits, person_delay

_DENIAL_RATE = 0.25
_DEFERRAL_RATE = 0.1


class Person(trio.abc.SendChannel[Asked]):
    """As a channel, it answers in the task of the call that asks."""

    def __init__(self, choices: Choices, timeline: Timeline, waits: Waits) -> None:
        self._choices = choices
        self._timeline = timeline
        self._waits = waits

    async def answer(self, question: Question) -> Answer:
        place = self._place_of(question)
        name = self._choices.numbered(f"{place} person")
        await self._waits.sleep(self._choices.choose(f"{name} wait", person_delay) or 0)
        if self._happens(f"{name} denies", _DENIAL_RATE):
            self._timeline.add(place, "is denied by a person")
            return question.deny("No.")
        if question.kind == "approval":
            self._timeline.add(place, "is approved by a person")
            return question.approve()
        value = planned_value(self._choices, f"{name} says", question.answer_schema or {})
        self._timeline.add(place, "is answered by a person:", repr(value))
        return question.answer(value)

    async def send(self, value: Asked) -> None:
        place = self._place_of(value.question)
        if self._happens(f"{self._choices.numbered(f'{place} question')} waits", _DEFERRAL_RATE):
            self._timeline.add(place, "is left for later by a person")
            await trio.lowlevel.checkpoint()
            value.defer()
        else:
            value.reply(await self.answer(value.question))

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()

    def _place_of(self, question: Question) -> str:
        return self._timeline.place_of(question.call) or PLACE.get()

    def _happens(self, name: str, rate: float) -> bool:
        return self._choices.happens(name, lambda style: 0 if self._choices.calm else rate)
