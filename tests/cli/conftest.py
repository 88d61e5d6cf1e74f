import pytest

from tests.cli.harness import KIT


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory with kit.py in it."""
    (tmp_path / "kit.py").write_text(KIT)
    monkeypatch.chdir(tmp_path)
    return tmp_path
