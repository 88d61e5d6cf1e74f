"""Each planted bug is found with default settings, and no fixed twin raises an alarm."""

import pytest

from tests.testing.simulation.bugs import BUGS, search


@pytest.fixture
def thorough(request):
    return request.config.getoption("--real-servers")


@pytest.mark.parametrize("name", BUGS)
def test_the_bug_is_found_and_replays(name):
    found = search(name, fixed=False, examples=500, seed=0)
    assert len(found.timeline) <= 20
    again = search(name, fixed=False, replay=found.replay)
    assert (again.problem, again.timeline) == (found.problem, found.timeline)
    assert search(name, fixed=True, replay=found.replay) is None


@pytest.mark.parametrize("name", BUGS)
def test_its_twin_raises_no_alarm(name, thorough):
    assert search(name, fixed=True, examples=150 if thorough else 20) is None
