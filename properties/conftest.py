"""The laws get few examples by default, and many with `--real-servers`, as in CI."""

import pytest
from hypothesis import settings

settings.register_profile("quick", settings.get_profile("seeded"), max_examples=15)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=150)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A test takes its settings when its module is imported, so tests/ keeps its own."""
    before = settings.get_current_profile_name()
    settings.load_profile("thorough" if collector.config.getoption("--real-servers") else "quick")
    try:
        return (yield)
    finally:
        settings.load_profile(before)


@pytest.fixture
def thorough(request):
    return request.config.getoption("--real-servers")


@pytest.fixture
def examples(thorough):
    """For the checks of `uaifx.testing.laws`, which each run for seven protocols."""
    return 100 if thorough else 6


@pytest.fixture
def sweep(thorough):
    """For `check_cancel_anywhere`: every moment under three seeds, or a sample under two."""
    return {"seeds": 3} if thorough else {"seeds": 2, "sample": 1}
