"""Stores that version 1 wrote open in every later release. Never edit the fixtures."""

import shutil
from pathlib import Path

import pytest
import trio

from tests.store.support import Shop, followed, kinds, results, sql, until_free
from uaifx import Answer
from uaifx.store import open_store

FIXTURES = Path(__file__).with_name("fixtures")
ASKED = "7c2a233cc3c4dbd9f612048d6f5f936e"


@pytest.fixture
def handed_out(location):
    """Puts the fixture at `location`. Gives a cursor and a question's id from that time."""
    if location.startswith("postgresql:"):
        sql(location, (FIXTURES / "store-v1.sql").read_text())
        return "b13ffb37-253-1", f"81dd74d08fca3fc8-{ASKED}"
    shutil.copyfile(FIXTURES / "store-v1.db", location)
    return "7471c8e9-253-1", f"f37fbe17e5c25d3d-{ASKED}"


async def test_a_store_of_version_1_opens_whole_and_goes_on(location, handed_out):
    (cursor, question_id), shop = handed_out, Shop(needs_approval=True)
    async with open_store(location, create=False) as store:
        ids = {status.id for status in await store.journals()}
        assert ids == {"a", "acme/finished", "acme/suspended", "é\0\\"}

        finished = store.journal("acme/finished")
        assert [m.text for m in await finished.history()] == ["Refund it.", "", "", "Done."]
        assert kinds(await followed(finished, cursor)) == ["ToolOutput", "TurnComplete", "RunEnded"]

        answers = [Answer(question_id, True)]
        state = await shop.run(store.journal("acme/suspended"), None, answers=answers)
        assert results(state.history) == ["ok"]

        with trio.fail_after(20):
            await until_free(crashed := store.journal("a"))
        assert results((await shop.run(crashed, None)).history) == ["interrupted"]
        assert shop.refunds == 1

        budget = store.budget("acme", tokens=2000)
        await budget.refresh()
        assert (budget.steps_used, budget.tokens_used) == (3, 4 + 1030)

        await finished.delete()
        assert (await shop.run(store.journal("new"))).outcome == "suspended"
