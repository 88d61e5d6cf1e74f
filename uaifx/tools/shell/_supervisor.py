"""A program that runs one command, and then kills everything that the command started.

Arguments: the descriptor of a socket, the folder, the command. It stops when the command exits or
the socket ends, as it does when the parent dies, and last writes the exit code to the socket.

On Linux it is a subreaper: every orphan below it becomes its child. It signals only children that
it has not yet reaped, and their groups, so no process ID can have passed to a stranger. Elsewhere
the command shares its process group, and it kills that.
"""

import contextlib
import os
import select
import signal
import stat
import subprocess
import sys

LINUX = sys.platform == "linux"
PR_SET_CHILD_SUBREAPER = 36


def main(control: int, cwd: str, command: list[str]) -> None:
    os.set_inheritable(control, False)
    if LINUX:
        import ctypes

        if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            sys.exit("cannot become a subreaper")
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.chdir(cwd)
    # Not posix_spawn: portable builds of Python, such as conda's, lack its setsid.
    child = subprocess.Popen(command, start_new_session=LINUX, close_fds=False)
    try:
        code = wait(child.pid, control, woken)
        if LINUX:
            let_filters_finish(control)
    finally:
        if LINUX:
            kill_descendants()
    with contextlib.suppress(OSError):  # the parent is gone
        os.write(control, b"%d" % code)
    if not LINUX:
        os.killpg(0, signal.SIGKILL)


def wait(child: int, control: int, woken: int) -> int:
    poll = select.poll()
    poll.register(control, select.POLLIN)
    poll.register(woken, select.POLLIN)
    while all(ready != control for ready, _ in poll.poll()):
        os.read(woken, 4096)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def let_filters_finish(control: int) -> None:
    """For about a second. After `exec > >(tee log)`, the end of the output is still in `tee`."""
    stop = select.poll()
    stop.register(control, select.POLLIN)
    for _ in range(50):
        if not any(map(may_be_a_filter, children())) or stop.poll(20):
            return


def may_be_a_filter(child: int) -> bool:
    """It reads a pipe, or is running and so may be about to."""
    try:
        running = status(child)[0] in (b"R", b"D")
        return running or stat.S_ISFIFO(os.stat(f"/proc/{child}/fd/0").st_mode)
    except (OSError, IndexError):
        return False


def kill_descendants() -> None:
    while killed := [child for child in children() if kill(child)]:
        for child in killed:
            # Dead but unreaped, it holds its group's ID, so the rest of the group can go at once.
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            with contextlib.suppress(OSError):
                os.killpg(os.getpgid(child), signal.SIGKILL)
            os.waitpid(child, 0)


def kill(child: int) -> bool:
    try:
        os.kill(child, signal.SIGKILL)
    except PermissionError:  # it became another user, as sudo does
        return False
    return True


def children() -> list[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if int(status(pid)[1]) == os.getpid():
                found.append(pid)
    return found


def status(pid: int) -> list[bytes]:
    """The state, the parent, and so on."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
