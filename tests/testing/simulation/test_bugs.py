"""Each planted bug is found with default settings, and no fixed twin raises an alarm."""

import re

import pytest

from tests.testing.simulation.bugs import BUGS, search

# The first five are the classic kinds. The rest take too long for every run of the tests.
CASES = [*BUGS][:5] + [pytest.param(name, marks=pytest.mark.real_server) for name in [*BUGS][5:]]


@pytest.fixture
def thorough(request):
    return request.config.getoption("--real-servers")


def without_random_ids(timeline):
    return re.sub(r"[0-9a-f]{32}", "", "\n".join(timeline))


@pytest.mark.parametrize("name", CASES)
def test_the_bug_is_found_and_replays(name):
    found = search(name, fixed=False, examples=500, seed=0)
    assert len(found.timeline) <= 30
    again = search(name, fixed=False, replay=found.replay)
    assert again.problem == found.problem
    assert without_random_ids(again.timeline) == without_random_ids(found.timeline)
    assert search(name, fixed=True, replay=found.replay) is None


@pytest.mark.parametrize("name", CASES)
def test_its_twin_raises_no_alarm(name, thorough):
    assert search(name, fixed=True, examples=60 if thorough else 3) is None
