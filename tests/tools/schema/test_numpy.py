from datetime import date, datetime
from typing import Any, Literal

import pytest

from uaifx import Toolkit, tool, tool_call
from uaifx.effect import Env
from uaifx.llm import encode_json
from uaifx.tools.schema import SchemaMismatch, codec_for

np = pytest.importorskip("numpy")


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (int, np.int64(3), "3"),
        (float, np.float32(0.1), "0.1"),
        (float, np.int8(2), "2"),
        (float, np.longdouble(0.5), "0.5"),
        (bool, np.True_, "true"),
        (str, np.str_("a"), '"a"'),
        (Literal[1, 2], np.uint8(2), "2"),
        (int | None, np.int32(1), "1"),
        (str | int | bool, np.False_, "false"),
        (list[list[int]], np.eye(2, dtype=int), "[[1,0],[0,1]]"),
        (tuple[float, float], np.array([0.1, 2], "float16"), "[0.1,2.0]"),
        (dict[int, float], {np.int64(1): np.float64(1.5)}, '{"1":1.5}'),
        (date, np.datetime64("2025-01-31"), '"2025-01-31"'),
        (list[datetime], np.array(["2025-01-31T14:30"], "M8[ns]"), '["2025-01-31T14:30:00"]'),
    ],
)
def test_numpy_values_become_plain_json(kind, value, text):
    for codec in (codec_for(kind), codec_for(Any)):
        assert encode_json(codec.encode(value)).decode() == text


@pytest.mark.parametrize(("kind", "value"), [(int, np.True_), (Any, np.complex64(1))])
def test_they_are_checked_like_any_other(kind, value):
    with pytest.raises(SchemaMismatch):
        codec_for(kind).encode(value)


async def test_a_tool_may_return_them():
    @tool
    def stats() -> dict[str, Any]:
        return {"total": np.arange(4).sum(), "odd": np.arange(3) % 2 == 1, "gap": np.nan}

    (result,) = await Toolkit.make(stats).run([tool_call("1", "stats")]).drain().run(Env.empty())
    assert result.value == {"total": 6, "odd": [False, True, False], "gap": None}
