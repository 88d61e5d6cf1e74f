"""Each contender runs in a virtual environment that holds its own dependencies and no others.

What else is installed changes what a library imports, and so its cold start and its memory.
"""

import functools
import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

_TRIO, _OPENAI, _ORJSON = "trio==0.35.0", "openai==3.76.1", "orjson==3.13.0"
_PACKAGES = {
    "uaifx": [_TRIO, "--editable", ROOT],
    "uaifx-extras": [_TRIO, "uvloop", "--editable", f"{ROOT}[otel]"],
    "direct": [_TRIO, _ORJSON, "httptools==0.9.0"],
    "httpx": [_TRIO, _ORJSON, "httpx==0.29.0"],
    "pydantic-ai": [_OPENAI, "pydantic-ai-slim[openai]==2.85.0"],
    "openai-agents": [_OPENAI, "openai-agents==0.30.0"],
    "langgraph": [
        "openai==3.77.0",
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.2.0",
        "langchain-openai==1.8.11",
    ],
}


@functools.cache
def _python_for(name):
    folder = ROOT / ".benchmarks" / name
    python = folder / "bin" / "python"
    for command in (
        ["uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder],
        ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", python, *_PACKAGES[name]],
        [python, "-m", "compileall", "-q", ROOT / "uaifx", HERE],
    ):
        subprocess.run(command, check=True)
    return python


def measure(contender, *arguments):
    """What measure.py prints. The server runs on this Python."""
    python = _python_for(contender if contender in _PACKAGES else "uaifx-extras")
    command = [
        python,
        HERE / "measure.py",
        contender,
        *arguments,
        "--server-python",
        sys.executable,
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
