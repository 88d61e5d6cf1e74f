import pytest

from uaifx.tools.shell import Shell, ShellUnavailable


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path.resolve() / "work").mkdir()
    return path


@pytest.fixture
def sandboxed(request, folder):
    try:
        Shell.sandboxed(folder)
    except ShellUnavailable as error:
        if request.config.getoption("--real-servers"):
            raise
        pytest.skip(str(error))
    return Shell.sandboxed


@pytest.fixture(params=["host", "sandboxed"])
def make_shell(request):
    return Shell.host if request.param == "host" else request.getfixturevalue("sandboxed")


@pytest.fixture
def shell(make_shell, folder):
    return make_shell(folder)
