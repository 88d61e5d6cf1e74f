"""The built-in `bash` command, and the `Shell` service that it runs in."""

from ._bash import Bash, Exit, bash, bash_definition
from ._process import Refused, ShellUnavailable, TimedOut
from ._shell import Shell

__all__ = [
    "Bash",
    "Exit",
    "Refused",
    "Shell",
    "ShellUnavailable",
    "TimedOut",
    "bash",
    "bash_definition",
]
