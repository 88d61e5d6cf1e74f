"""The text and JSON that users, models and tools put into a conversation."""

from hypothesis import strategies as st

from uaifx.llm import Json

_AWKWARD = ("", " ", "\n", "\r\n", "\x00", "\x85", "\u2028", "\ufeff", "\ud83d", '"', "\\", "🦀")


def unicode_text(*, max_size: int = 12) -> st.SearchStrategy[str]:
    """Any `str`: often empty or blank, with controls, line separators and lone surrogates."""
    return st.text(st.characters(), max_size=max_size) | st.sampled_from(_AWKWARD)


def json_values(*, max_leaves: int = 4) -> st.SearchStrategy[Json]:
    """Any JSON value, with integers of any size and `unicode_text` for strings and keys."""
    text = unicode_text()
    floats = st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        st.none() | st.booleans() | st.integers() | floats | text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
        max_leaves=max_leaves,
    )
