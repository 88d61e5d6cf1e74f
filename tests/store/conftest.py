import pytest

from tests.support.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chats.db"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real_server)])
def location(request, path):
    if request.param == "sqlite":
        return str(path)
    return request.getfixturevalue("postgres").empty_database()
