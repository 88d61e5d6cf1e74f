# ruff: noqa: RUF001
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uaifx.speech import SentenceSplitter, split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "Hello there. |How are you? |Fine!",
        "Dr. Smith met Mrs. J. K. Jones of the U.S. Navy. |So did I. |Good.",
        "It is 3.50 at example.com. |That is approx. 4 dollars, e.g. Monday.",
        "Come at 5 p.m. on Jan. 3. |Bring pens, ink, etc. |Leave at 6 p.m. |Bye.",
        "No. |Take No. 5 instead.",
        'She said "Stop!" and left. |"Why?" |He knew.',
        "Well... maybe. |Well... |Maybe?! |**Yes.** |Go.",
        "Steps:\n|1. Open it.\n|\n2. Shut it.\r\n|Done",
        "你好。|今天3.5度！|他说：「好吗？」|是的!|再见",
        "नमस्ते। |आप कैसे हैं?",
        "Er kommt z.B. Montag. |¿Qué? |Sí.",
        "А. С. Пушкин жил в г. Москве. |Его звали А.С. Пушкин. |Да.",
        "É. Zola est là. |Ο κ. Παπάς ήρθε. |네. |Er sagte: „Hallo.“ |„Ja“, sagte sie.",
        "Add a tsp. of salt and two tbsp. of oil. |Apt. 4 is free.",
        "--- ... \nOnly now. |\n",
    ],
)
def test_boundaries(marked):
    assert split_sentences(marked.replace("|", "")) == marked.split("|")


@pytest.mark.parametrize("text", ["Hello there. ", "It is 21. ", "Really? ", "One moment\n"])
def test_a_plain_end_does_not_wait_for_the_next_word(text):
    assert SentenceSplitter().feed(text) == [text]


@pytest.mark.parametrize(
    "marked",
    ["One two three, |four five six seven", "One two three four |five", "a" * 19 + "|e\u0301e"],
)
def test_a_long_one_is_cut_at_the_best_place(marked):
    assert split_sentences(marked.replace("|", ""), 20) == marked.split("|")


PIECES = [
    "Dr",
    "etc",
    "It",
    "so",
    "3",
    ".",
    ". ",
    "? ",
    " ",
    "\n",
    '"',
    ", ",
    "。",
    "」",
    "好",
    "!",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=20), st.integers(1, 40))
def test_nothing_is_lost_and_chunking_does_not_matter(deltas, limit):
    splitter, text = SentenceSplitter(limit), "".join(deltas)
    sentences = [one for character in text for one in splitter.feed(character)] + splitter.flush()
    assert sentences == split_sentences(text, limit)
    assert "".join(sentences) == text
    assert all(0 < len(sentence) <= limit for sentence in sentences)
