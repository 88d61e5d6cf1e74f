"""Options and settings shared by tests/ and properties/."""

import atexit
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# No test may pick up the developer's own keys or proxies.
for name in list(os.environ):
    is_proxy = name.lower() in {"http_proxy", "https_proxy", "all_proxy"}
    if (
        is_proxy
        or name.endswith(("_API_KEY", "_BASE_URL", "_API_BASE"))
        or name.startswith(("AWS_", "AZURE_", "OTEL_", "ANTHROPIC_", "OLLAMA_"))
    ):
        del os.environ[name]
os.environ.update(
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
)

# Nor their logins to MCP servers.
_state = tempfile.TemporaryDirectory(prefix="uaifx-state-")
atexit.register(_state.cleanup)
os.environ["XDG_STATE_HOME"] = _state.name

# Many tests start Python again, which would otherwise compile the whole package each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A background job or nohup ignores these, and so would the programs that tests send them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws literals from the modules imported so far, which depend on the order of
# the tests. It has no setting for that.
pytest.MonkeyPatch().setattr(providers, "is_local_module_file", lambda path: False)


def pytest_addoption(parser):
    parser.addoption("--recordings", type=Path, help="folder of recorded provider responses")
    parser.addoption(
        "--real-servers",
        action="store_true",
        help="also start real servers, browsers and downloaded models, and run the long checks",
    )
    parser.addoption("--llama-server", type=Path, help="llama.cpp's llama-server program")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real-servers"):
        for item in items:
            if item.get_closest_marker("real_server"):
                item.add_marker(pytest.mark.skip(reason="needs --real-servers"))
