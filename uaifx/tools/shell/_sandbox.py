"""The bubblewrap command line. Nothing of the host is visible unless it is named here."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import attrs

from ._process import PYTHON, ShellUnavailable

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL"),
    *("--new-session", "--die-with-parent", "--as-pid-1", "--hostname", "sandbox"),
)
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Not all of /etc, which holds keys and passwords.
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "os-release", "passwd", "group", "hosts")
_NEVER_SHARED = ("/usr", "/etc", "/run", "/tmp", "/var", "/home", "/proc", "/sys", "/dev")
_SCRATCH_BYTES = 2**30
_PROBE_SECONDS = 60
# The sandbox ends with its first process, so that one does the supervisor's `let_filters_finish`.
_INIT = """
exec 3>&2 2>/dev/null; /bin/bash "$@" 2>&3 3>&-; code=$?
filtering() {
    for p in /proc/[0-9]*; do
        [[ $p != /proc/1 ]] && read -r stat <$p/stat || continue
        [[ ${stat##*) } == [RD]* || -p $p/fd/0 ]] && return 0
    done
    return 1
}
for _ in {1..50}; do filtering || break; sleep 0.02; done
exit $code
"""


@attrs.frozen
class Sandbox:
    bwrap: str
    folder: Path

    @staticmethod
    def around(folder: Path) -> "Sandbox":
        # Python and bubblewrap run outside the sandbox, so no script may be able to replace them.
        for kept_out in (*_NEVER_SHARED, os.path.expanduser("~"), PYTHON, sys.base_prefix):
            if Path(kept_out).resolve().is_relative_to(folder):
                raise ValueError(f"{folder} would give scripts {kept_out}. Use a narrower folder.")
        search = [path for path in os.get_exec_path() if not _inside(path, folder)]
        bwrap = shutil.which("bwrap", path=os.pathsep.join(search))
        if bwrap is None or _inside(bwrap, folder):
            raise ShellUnavailable(
                "Shell.sandboxed needs bubblewrap, which runs on Linux, and bwrap is not on the "
                "PATH. On Debian or Ubuntu: apt-get install bubblewrap"
            )
        bwrap = os.path.realpath(bwrap)
        _probe(bwrap)
        return Sandbox(bwrap, folder)

    def command(self, cwd: Path) -> list[str]:
        folder = str(self.folder)
        return _command(self.bwrap, "--bind", folder, folder, "--chdir", str(cwd))


def _inside(path: str, folder: Path) -> bool:
    return Path(path).resolve().is_relative_to(folder)


def _command(bwrap: str, *shared: str) -> list[str]:
    command = [bwrap, *_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
    for path in (*_PROGRAMS, *(f"/etc/{name}" for name in _SETTINGS)):
        command += ["--ro-bind-try", path, path]
    for path in ("/tmp", "/dev/shm"):
        command += ["--size", str(_SCRATCH_BYTES), "--tmpfs", path]
    home = os.path.realpath(os.path.expanduser("~"))
    if (
        os.path.isdir(home)
        and _inside(home, Path("/usr"))
        and Path(home).name not in ("bin", "sbin")
    ):
        command += ["--size", "4096", "--tmpfs", home]
    command += shared
    for path in ("/proc", "/dev", "/"):
        command += ["--remount-ro", path]
    return [*command, "--", "/bin/bash", "--noprofile", "--norc", "-c", _INIT, "init"]


@functools.cache
def _probe(bwrap: str) -> None:
    """Blocks for a few milliseconds, until it has passed once."""
    command = [*_command(bwrap), "-c", ":"]
    try:
        ran = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ShellUnavailable(f"bubblewrap did not start within {_PROBE_SECONDS} s.") from None
    if ran.returncode:
        raise ShellUnavailable(
            f"bubblewrap cannot make a sandbox here: {ran.stderr.decode(errors='replace').strip()}"
            "\nIt must be version 0.8 or newer, and allowed to make user namespaces, which "
            "containers and AppArmor often forbid."
        )
