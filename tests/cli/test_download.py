import importlib.util
import threading

import pytest

from tests.cli.harness import uaifx
from tests.support.hub import Hub


@pytest.mark.skipif(not importlib.util.find_spec("xllamacpp"), reason="needs the local extra")
async def test_the_size_comes_first_and_progress_is_plain_lines():
    with Hub() as hub:
        hub.files["m.gguf"] = b"GGUF".ljust(2_000_000)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        result = await uaifx("run", "Go", "--model", "local:o/r/m.gguf", env=env)
        hub.shutdown()
    first, *_, whole, last = result.err.splitlines()
    assert first == "Downloading o/r/m.gguf once: 2.0 MB."
    assert whole == "  100% (2.0 MB)"
    assert last.startswith("uaifx: Cannot load")
    assert (result.status, result.out) == (1, "")
