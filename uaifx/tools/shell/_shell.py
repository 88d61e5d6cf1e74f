"""Where scripts run."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack, final

import attrs
from trio.abc import SendStream

from ._process import Launch, Refused, ShellUnavailable, run_script
from ._sandbox import Sandbox

DEFAULT_TIMEOUT = 120.0
MAX_TIMEOUT = 600.0
MAX_SCRIPT_BYTES = 16 * 2**20

_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
_HOST = ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR")


class ShellOptions(TypedDict, total=False):
    """The keywords that both kinds of shell take."""

    variables: Mapping[str, str]
    """More environment variables for scripts."""
    default_timeout: float
    """Seconds for a script that names no timeout."""
    max_timeout: float
    """The most that a script may ask for."""


@final
@attrs.frozen(eq=False, repr=False)
class Shell:
    """The service that `bash` needs. Make one with `Shell.sandboxed` or `Shell.host`.

    Both take `variables`, a mapping of further environment variables, and `default_timeout` and
    `max_timeout` in seconds. Each script gets a new bash with no startup files, stdin, terminal or
    inherited descriptors. Of your environment it gets only `LANG`, `LC_ALL`, `LC_CTYPE` and `TZ`,
    and on the host also `PATH`, `HOME`, `USER`, `LOGNAME` and `TMPDIR`. NUL bytes in a script are
    skipped, as bash does in a script file.

    On Linux, after a normal exit, jobs that are busy or read a pipe get about a second before they
    are killed, so that a filter such as `exec > >(tee log)` can pass on the last output.
    """

    folder: Path
    confined: bool
    _command: Callable[[Path], Sequence[str]]
    _environment: Mapping[str, str]
    _variables: Mapping[str, str] = attrs.field(factory=dict[str, str], kw_only=True)
    max_timeout: float = attrs.field(default=MAX_TIMEOUT, kw_only=True)
    default_timeout: float = attrs.field(kw_only=True)

    @default_timeout.default
    def _usual_timeout(self) -> float:
        return min(DEFAULT_TIMEOUT, self.max_timeout)

    def __attrs_post_init__(self) -> None:
        if not 0 < self.default_timeout <= self.max_timeout < math.inf:
            raise ValueError("Timeouts must be finite, with 0 < default_timeout <= max_timeout.")
        for name, value in self._variables.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise ValueError(f"{name!r} cannot be an environment variable with that value.")

    def __repr__(self) -> str:
        return f"Shell.{'sandboxed' if self.confined else 'host'}({str(self.folder)!r})"

    @staticmethod
    def sandboxed(folder: str | os.PathLike[str], **options: Unpack[ShellOptions]) -> "Shell":
        """Scripts see `folder` and the system's programs, and have no network. Linux only.

        Scripts can write `folder`, at its own path, and a private `/tmp` (also `HOME`) and
        `/dev/shm` of 1 GiB each, which vanish after the call. They can read `/usr`, `/bin`,
        `/sbin`, `/lib*`, and of `/etc` only `alternatives`, `group`, `hosts`, `ld.so.cache`,
        `localtime`, `os-release` and `passwd`. They have their own loopback, PID namespace and
        session, no capabilities, and no further user namespaces.

        Raises:
            ShellUnavailable: If bubblewrap is missing or cannot make a sandbox here.
            ValueError: If `folder` contains your home, Python or a system folder.
        """
        sandbox = Sandbox.around(_existing(folder))
        environment = _inherited(_LOCALE) | {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp"}
        return Shell(sandbox.folder, True, sandbox.command, environment, **options)

    @staticmethod
    def host(folder: str | os.PathLike[str] = ".", **options: Unpack[ShellOptions]) -> "Shell":
        """Scripts start in `folder`, and can do whatever this process's user can.

        They are not given its environment, but can read its files, and on Linux also find that
        environment under /proc.
        """
        if os.name != "posix" or (bash := shutil.which("bash")) is None:
            raise ShellUnavailable("Shell.host needs a POSIX system with bash on the PATH.")
        command = [os.path.abspath(bash)]
        environment = _inherited(_LOCALE + _HOST)
        return Shell(_existing(folder), False, lambda _: command, environment, **options)

    async def run(
        self,
        script: str,
        stdout: SendStream,
        stderr: SendStream,
        *,
        cwd: str = ".",
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> int:
        """The exit code of `script`. Raises `TimedOut`, `Refused` or `ShellUnavailable`.

        However this ends, also by cancellation, it first kills what the script started and waits
        for it. No policy applies here; that is the job of the `bash` tool.
        """
        seconds = self.default_timeout if timeout is None else timeout
        if not 0 < seconds <= self.max_timeout:
            raise Refused(f"timeout must be over 0 and at most {self.max_timeout:g} seconds.")
        # Bash skips NULs in a script file, too.
        source = script.encode(errors="surrogatepass").replace(b"\0", b"")
        if len(source) > MAX_SCRIPT_BYTES:
            raise Refused(f"A script may have at most {MAX_SCRIPT_BYTES} bytes.")
        # Not in the environment, where they would reach the programs that set up the sandbox.
        exports = "".join(f"export {k}={shlex.quote(v)}; " for k, v in self._variables.items())
        source = os.fsencode(exports) + b"\0" + source
        start = self._start(cwd)
        launch = Launch(self._command(start), self._environment, start)
        return await run_script(launch, source, stdout, stderr, seconds)

    def _start(self, cwd: str) -> Path:
        if len(cwd) > 4096 or re.search("[\0\ud800-\udc7f\udd00-\udfff]", cwd):
            raise Refused("cwd is not a path.")
        start = Path(os.path.realpath(self.folder / cwd))
        # Before anything else, so that the answer does not tell what exists outside.
        if self.confined and not start.is_relative_to(self.folder):
            raise Refused(f"cwd must be inside {self.folder}.")
        if not (os.path.isdir(start) and os.access(start, os.X_OK)):
            raise Refused(f"cwd is not a folder that can be entered: {cwd}")
        return start


def _inherited(names: Sequence[str]) -> dict[str, str]:
    passed = {name: os.environ[name] for name in names if name in os.environ}
    return {"LANG": "C.UTF-8", "TERM": "dumb"} | passed


def _existing(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise NotADirectoryError(f"A shell needs a folder that exists, and {path} is none.")
    return path
