"""The official conformance suite's client scenarios, for the released revisions of MCP."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integrations.mcp.support import SERVERS

pytestmark = pytest.mark.real_server

SCENARIOS = [
    *("initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"),
    *(f"auth/metadata-{kind}" for kind in ("default", "var1", "var2", "var3")),
    *("auth/basic-cimd", "auth/pre-registration"),
    *("auth/scope-from-www-authenticate", "auth/scope-from-scopes-supported"),
    *("auth/scope-omitted-when-undefined", "auth/scope-step-up", "auth/scope-retry-limit"),
    *(f"auth/token-endpoint-auth-{kind}" for kind in ("basic", "post", "none")),
    *("auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"),
]


def conformance(*arguments):
    if not (prefix := os.environ.get("UAIFX_MCP_SERVERS")):
        pytest.fail("Set UAIFX_MCP_SERVERS to the npm prefix that holds the conformance suite.")
    program = Path(prefix).absolute() / "node_modules/.bin/conformance"
    node = [os.environ.get("UAIFX_NODE", "node"), "-r", SERVERS / "loopback.cjs"]
    return subprocess.run([*node, program, *arguments], capture_output=True, text=True)


def test_these_are_all_the_scenarios_for_released_revisions():
    listed = re.findall(r"- (\S+) \[20", conformance("list", "--client").stdout)
    assert sorted(listed) == sorted(SCENARIOS)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, tmp_path):
    client = f"{sys.executable} {SERVERS.parent / 'conformance_client.py'}"
    options = ["--scenario", scenario, "--timeout", "120000", "--output-dir", tmp_path]
    ran = conformance("client", "--command", client, *options)
    [checks] = [json.loads(file.read_text()) for file in tmp_path.rglob("checks.json")]
    statuses = {check["status"] for check in checks} - {"INFO"}
    assert (ran.returncode, statuses) == (0, {"SUCCESS"}), ran.stdout + ran.stderr
