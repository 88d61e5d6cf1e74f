import os
import socket

import pytest

from tests.tools.shell.support import call, output
from uaifx.tools.shell import Refused, Shell, ShellUnavailable


async def test_only_the_folder_is_shared(sandboxed, folder, monkeypatch):
    (home := folder.parent / "home").mkdir()
    (home / "key").write_text("hunter2")
    (folder / "link").symlink_to(home / "key")
    monkeypatch.setenv("HOME", str(home))
    script = f"cat link {home}/key; echo a >made; echo b >../beside; ls .."
    assert "hunter2" in (await call(Shell.host(folder), "cat link").collect()).stdout.text
    done = await call(sandboxed(folder), script).collect()
    assert not {"hunter2", "home"} & {*done.stdout.text.split()}
    assert (folder / "made").read_text() == "a\n"
    assert not (folder.parent / "beside").exists()


async def test_what_the_sandbox_is_made_of(sandboxed, folder):
    shell = sandboxed(folder)
    mounts = [line.split() for line in (await output(shell, "cat /proc/mounts")).splitlines()]
    writable = {m[1] for m in mounts if m[3].startswith("rw") and not m[1].startswith("/dev/")}
    assert writable == {"/tmp", str(folder)}
    facts = await output(shell, "echo $$; grep -E 'CapEff|NoNewPrivs|NSsid' /proc/self/status")
    pid, *status = facts.splitlines()
    fields = dict(line.split(":\t") for line in status)
    assert (pid, int(fields["CapEff"], 16), fields["NoNewPrivs"]) == ("2", 0, "1")
    assert fields["NSsid"] != "0"  # a session from outside has no number here


async def test_a_loopback_server_and_a_socket_file_are_out_of_reach(sandboxed, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)  # a socket's path must be short
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind("socket")
        for script in (f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}", "test -S ../socket"):
            assert (await call(Shell.host(folder), script)).exit_code == 0
            assert (await call(sandboxed(folder), script)).exit_code == 1


async def test_cwd_cannot_leave_the_folder(sandboxed, folder):
    (folder / "out").symlink_to(folder.parent)
    for cwd in ("..", "out", str(folder.parent), "../none"):
        error = (await call(sandboxed(folder), ":", cwd=cwd).collect()).failure.error
        assert (type(error), str(error)) == (Refused, f"cwd must be inside {folder}.")


def test_a_folder_that_holds_the_home_is_refused(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "me"))
    with pytest.raises(ValueError, match="narrower"):
        Shell.sandboxed(folder)


def test_there_is_no_fallback(folder, monkeypatch):
    for place in (folder, folder.parent):
        (place / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
        os.chmod(place / "bwrap", 0o755)
    monkeypatch.setenv("PATH", str(folder))  # one that scripts could replace does not count
    with pytest.raises(ShellUnavailable, match="apt-get install bubblewrap"):
        Shell.sandboxed(folder)
    monkeypatch.setenv("PATH", str(folder.parent))
    with pytest.raises(ShellUnavailable, match="no namespaces"):
        Shell.sandboxed(folder)
