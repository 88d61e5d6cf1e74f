"""A real PostgreSQL server on loopback, in a folder of its own."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "hunter2-of-the-store"


class PostgresServer:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._user = {}
        if os.geteuid() == 0:  # which initdb refuses
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        self._run(
            "initdb", "--no-sync", "-EUTF8", "--locale=C", "-Uuaifx", "-Amd5", "--pwfile=password"
        )

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **self._user
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c shared_buffers=16MB"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def stop(self, mode="immediate"):
        """By default as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "-m", mode)

    def url(self, database="postgres"):
        return f"postgresql://uaifx:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def empty_database(self):
        """Always the same one, since a new one takes hundreds of files."""
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self.url()


@contextmanager
def running_postgres():
    """Skips the test where psycopg or the server is not installed."""
    pytest.importorskip("psycopg")
    if shutil.which("pg_config") is None:
        pytest.skip("needs PostgreSQL's programs")
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    if not (programs / "initdb").exists():
        pytest.skip("needs PostgreSQL's server")
    with tempfile.TemporaryDirectory(prefix="uaifx-postgres-") as folder:
        server = PostgresServer(programs, Path(folder))
        server.start()
        try:
            yield server
        finally:
            if (Path(folder) / "data/postmaster.pid").exists():
                server.stop()
