"""The testing guide shows what its examples really do."""

import re
import runpy
from pathlib import Path

from tests.testing.simulation.scenarios import fails

GUIDE = (Path(__file__).parents[3] / "docs/testing.md").read_text("utf-8")
FIRST, SECOND, *_ = re.findall(r"(?s)```python\n(.*?)```", GUIDE)


def loaded(source, folder):
    (folder / "test_shop.py").write_text(source, "utf-8")
    return runpy.run_path(str(folder / "test_shop.py"))


def test_the_first_example_prints_the_timeline_that_is_shown(tmp_path):
    assert len(FIRST.splitlines()) == 20
    assert f"```text\n{fails(loaded(FIRST, tmp_path)['shopping'])}\n```" in GUIDE


def test_without_its_check_the_second_example_charges_twice(tmp_path):
    careless = SECOND.replace("key not in self.charged", "True").partition("simulate(paying")[0]
    paying = loaded(FIRST + careless, tmp_path)["paying"]
    fails(paying, "gets ConnectionError in the reply from Cards.charge")
