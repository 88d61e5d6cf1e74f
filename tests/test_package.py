import importlib
import inspect
import subprocess
import sys

import pytest


def test_importing_loads_nothing_heavy():
    program = "import sys, uaifx; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    heavy = {"asyncio", "cattrs", "httpx", "huggingface_hub", "jsonschema", "numpy", "rich"}
    assert heavy & set(loaded.stdout.split()) == set()


@pytest.mark.parametrize("name", ["", ".effect", ".llm", ".tools", ".agents", ".resilience"])
def test_every_public_class_and_function_has_a_docstring(name):
    package = importlib.import_module(f"uaifx{name}")
    public = [getattr(package, one) for one in package.__all__]
    defined = [one for one in public if inspect.isclass(one) or inspect.isfunction(one)]
    assert [one.__name__ for one in defined if not one.__doc__] == []
