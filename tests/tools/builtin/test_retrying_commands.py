from dataclasses import dataclass
from typing import Protocol

import pytest

from tests.tools.support import ENV
from uaifx import Tool, ToolContext
from uaifx.tools.builtin import retry
from uaifx.tools.commands import Stdio, command


@dataclass
class Missing(Exception):
    name: str


class Notes(Protocol):
    @command(errors=Missing, idempotent=True)
    def show(self) -> None: ...


@pytest.mark.parametrize(("error", "attempts"), [(Missing("a"), 1), (OSError(), 4)])
async def test_a_declared_error_is_an_answer_and_a_crash_is_not(error, attempts, autojump_clock):
    runs = []

    @Notes.show.handler
    async def show(ctx: ToolContext, io: Stdio) -> None:
        runs.append(ctx.call.id)
        raise error

    toolkit = Tool.definition("notes", Notes, version="1.0").implement(show).wrap(retry())
    assert (await toolkit.call(ENV, "notes__show", {})).kind == "execution_error"
    assert len(runs) == attempts
