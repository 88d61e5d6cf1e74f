"""`bash`, as a command tool."""

import math
from typing import Protocol

import attrs

from uaifx.effect import service

from .._context import ToolContext
from .._toolkit import Toolkit
from ..commands import Definition, Stdio, command, definition
from ._process import Refused, TimedOut
from ._shell import Shell


@attrs.frozen
class Exit:
    """How a script ended. If signal N ended it, the code is 128 + N."""

    exit_code: int


class Bash(Protocol):
    """The commands of `bash`, as `client(bash_definition, ...)` offers them."""

    # The shell has a time limit of its own.
    @command(stdout=True, stderr=True, errors=TimedOut | Refused, timeout=math.inf)
    def run(self, script: str, cwd: str = ".", timeout: float | None = None) -> Exit:
        """Run a bash script, and give its exit code, stdout and stderr.

        Each call is a new shell without stdin or a terminal. Background jobs end with the script.

        Args:
            script: The script, which may have many lines.
            cwd: Where it starts, relative to the working folder.
            timeout: Seconds until it is killed. Leave it out for the default.
        """
        ...


@Bash.run.handler
async def _run(
    ctx: ToolContext[Shell],
    io: Stdio,
    script: str,
    cwd: str = ".",
    timeout: float | None = None,  # noqa: ASYNC109
) -> Exit:
    try:
        shell = service(ctx, Shell)
        return Exit(await shell.run(script, io.stdout, io.stderr, cwd=cwd, timeout=timeout))
    except TimedOut as error:
        io.stdout.abort(str(error))
        io.stderr.abort(str(error))
        raise


bash_definition: Definition[Bash] = definition("bash", Bash, version="1.0")
bash: Toolkit[Shell] = bash_definition.implement(_run)
"""The tool `bash__run`."""
