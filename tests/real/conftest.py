"""Real servers for the tests marked `real_server`."""

import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import trio

from uaifx.integrations.local import fetch_gguf


@pytest.fixture(scope="session")
def llama_server(request, tmp_path_factory):
    """The base URL, ending in /v1, of llama.cpp's own server with SmolLM2 360M. It needs no key."""
    program = request.config.getoption("--llama-server")
    if program is None:
        pytest.skip("needs --llama-server")
    model = trio.run(fetch_gguf, "smollm2-360m")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --no-ui --offline -c 4096 -t 1 -n 256 --temp 0"
    log = tmp_path_factory.mktemp("llama-server") / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [program, "--model", model, *options.split()], stdout=output, stderr=output
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health").is_success
    return False
