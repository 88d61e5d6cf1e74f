import gc
import importlib.util

import pytest

_EXTRA = ("numpy", "soundfile", "soxr", "websockets")
if not all(map(importlib.util.find_spec, _EXTRA)):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def no_garbage():
    """A stranded socket or async generator warns when it is collected."""
    gc.freeze()  # keeps the collection below quick
    yield
    gc.collect()
    gc.unfreeze()
