import os
from multiprocessing import forkserver

import pytest

from tests.cli.harness import KIT


@pytest.fixture(autouse=True, scope="session")
def forks(pytestconfig):
    """The server does not inherit `sys.path`, and says nothing if it cannot find its preload."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
        forkserver.ensure_running()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with kit.py in it."""
    (tmp_path / "kit.py").write_text(KIT)
    monkeypatch.chdir(tmp_path)
    return tmp_path
