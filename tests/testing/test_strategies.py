"""The strategies reach the cases that they promise."""

import subprocess
import sys

import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from uaifx import Client, Document, Image, Request, model
from uaifx.testing.strategies import histories


@pytest.mark.parametrize(
    "patch",
    [
        "foreign-parts",
        "malformed-calls",
        "assistant-media",
        "empty-parts",
        "pair-results",
        "openai.call-ids",
        "result-attachments",
        "text-documents",
    ],
)
def test_some_history_needs_each_repair(patch):
    def needs_it(history):
        request = Request(model("openai-chat:m"), messages=history, prompt="Hi")
        return f"prompt.{patch}" in Client().prepare(request).patch_trace

    unshrunk = settings(max_examples=300, phases=[Phase.generate])
    assert find(histories(), needs_it, settings=unshrunk)


@settings(max_examples=20)
@given(histories(files=st.nothing()))
def test_files_can_be_left_out(history):
    for part in (part for message in history for part in message.parts):
        assert not isinstance(part, Image | Document)
        assert not getattr(part, "attachments", ())


def test_the_rest_of_the_package_needs_no_hypothesis():
    program = "import sys, uaifx.testing; assert 'hypothesis' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
