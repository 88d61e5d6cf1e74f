import subprocess
import sys


def test_importing_loads_nothing_heavy():
    program = "import sys, uaifx; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    heavy = {"asyncio", "cattrs", "httpx", "huggingface_hub", "jsonschema", "numpy", "rich"}
    assert heavy & set(loaded.stdout.split()) == set()
