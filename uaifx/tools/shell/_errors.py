"""Why a script has no exit code."""

import attrs


class ShellUnavailable(RuntimeError):
    """Bash or the sandbox cannot be started. Nothing falls back to a weaker shell."""


class Refused(ValueError):
    """The script was not run: its `cwd`, `timeout` or size is not allowed."""


@attrs.define(auto_exc=True)
class TimedOut(Exception):
    """The script ran for `seconds`, and was killed with everything that it had started."""

    seconds: float

    def __str__(self) -> str:
        return f"killed after {self.seconds:g} s"
