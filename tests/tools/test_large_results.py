"""A result that is too large is cut for the model, and kept for the caller and for paging."""

import copy
import gc
import logging
import os
import re
import tempfile
import tracemalloc

import pytest

from tests.support.runs import ask
from tests.tools.support import ENV, calls, result_of, results_of
from tests.tools.test_executor import giving, passing
from uaifx import Document, Image, Ok, Toolkit, agent, dump_history, tool, tool_call
from uaifx.llm import encode_json
from uaifx.store import open_store
from uaifx.testing import ScriptedModel
from uaifx.tools import DuplicateToolName
from uaifx.tools.builtin import page_results, redact

LIMIT = 256 * 1024
LOG = "".join(f"line {n}: {'Ärger' if n % 10_000 == 7 else 'ok é'}\n" for n in range(30_000))


async def test_a_result_at_the_limit_is_whole():
    result = await result_of(giving(value := "a" * (LIMIT - 2)))
    assert (result.value, result.whole) == (value, None)


@pytest.mark.parametrize(
    ("value", "limit", "start", "size"),
    [
        ("a" * (LIMIT - 1), LIMIT, "a" * 16384, LIMIT - 1),
        ("€" * 1000, 1000, "€" * 150, 3000),
        ("\0" * 1000, 1000, "\0" * 50, 1000),
        ({"rows": [*range(1000)]}, 1000, '{"rows":[0,1,2', 3900),
    ],
    ids=["text", "wide", "escaped", "object"],
)
async def test_the_model_gets_the_start_and_size_and_the_caller_all(value, limit, start, size):
    result = await result_of(one := giving(value, max_output_bytes=limit), passing)
    assert result.value.startswith(start)
    assert f"only the start of its {size} bytes" in result.value
    assert len(encode_json(result.value)) <= limit
    whole = Ok(value, call_id="call0", name="give")
    assert result.whole() == copy.deepcopy(result).whole() == whole
    assert (await Toolkit.make(one).call(ENV, "give", {})).value == value
    assert (await result_of(giving(result, max_output_bytes=limit))).whole() == whole


async def test_files_that_are_too_large_are_kept_too():
    files = Image(bytes(20 * 2**20), "image/png"), Image(url="u"), Image(b"x", "image/png")
    result = await result_of(giving(["Charts.", *files]))
    assert (result.attachments, result.whole().attachments) == ((), files)
    assert re.fullmatch(r"Charts.\n\[The attached files have 20971521 bytes.*", result.value)


async def test_a_text_file_counts_as_the_value_does():
    files = Document(LOG.encode(), "text/plain", name="log.txt"), Image(b"x", "image/png")
    result = await result_of(giving(Ok({"rows": 1}, attachments=files)))
    assert (result.value[:18], result.attachments) == ('{"rows":1}\n\nline 0', files[1:])
    assert (result.whole().value, result.whole().attachments) == ({"rows": 1}, files)


async def test_without_a_disk_the_model_still_gets_the_start(monkeypatch, tmp_path, caplog):
    gc.collect()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.setattr(os, "getpid", lambda: 0)  # so that no earlier file is used
    result = await result_of(giving(LOG))
    assert (result.value[:6], result.whole) == ("line 0", None)
    assert [record.levelno for record in caplog.records] == [logging.ERROR]


async def test_memory_and_descriptors_do_not_grow_with_what_is_kept():
    kit = Toolkit.make(tool(giving("a" * 2**20).handler)).wrap(page_results())
    descriptors = len(os.listdir("/dev/fd"))
    tracemalloc.start()
    try:
        results = await results_of(kit, calls(*["give"] * 50))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 5 * 2**20
    assert len(os.listdir("/dev/fd")) <= descriptors + 2
    assert len(results[0].whole().value) == 2**20


def id_in(result):
    return re.search(r'id "(\w+)"', result.value)[1]


@pytest.mark.parametrize("where", ["toolkit", "environment"])
async def test_a_model_pages_through_all_of_it_and_no_secret(where):
    pages = []

    def reader(request):
        assert [one.name for one in request.tools] == ["logs__give", "read_result"]
        if len(request.messages) == 1:
            return tool_call("0", "logs__give")
        page, _, note = request.messages[-1].tool_results[0].value.rpartition("\n[")
        pages.append(page)
        if not (more := re.search(r"offset (\d+)", note)):
            return "Done."
        id = id_in(request.messages[2].tool_results[0])
        return tool_call(f"p{len(pages)}", "read_result", {"id": id, "offset": int(more[1])})

    model, kit = ScriptedModel(reader), Toolkit.make(giving(LOG))
    env = model.env if where == "toolkit" else model.env.with_middleware(page_results())
    kit = kit.wrap(page_results()) if where == "toolkit" else kit
    kit = kit.wrap(redact("Ärger", replacement="#")).namespace("logs")
    state = await agent(ask(), kit, max_steps=50).drain().run(env)
    assert (state.outcome, "".join(pages)) == ("finished", LOG.replace("Ärger", "#"))
    assert len(dump_history(state.history[:3])) < 20_000


async def test_searching_gives_offsets_to_read_at():
    text = "x" * (2**20 - 2) + "needle" + LOG
    kit = Toolkit.make(giving(text)).wrap(page_results())
    (result,) = await results_of(kit, calls("give"))

    async def read(**input):
        found = await kit.call(ENV, "read_result", {"id": id_in(result), **input})
        return getattr(found, "value", None) or found.reason

    offsets = [int(at) for at in re.findall(r"At offset (\d+)", await read(search="ärger"))]
    assert [(await read(offset=at))[:5] for at in offsets] == ["Ärger"] * 3
    assert (await read(search="NEEDLE")).count("At offset") == 1
    assert "There are more. Go on at offset" in await read(search="line")
    assert await read(search="(a+)+$") == "No match."
    assert "has only" in await read(offset=10**9)
    assert "call its tool again" in await read(id="0")


async def test_only_the_latest_results_outlast_their_histories():
    kit = Toolkit.from_iterable(giving(name * 1000, name=name) for name in "abc")
    kit = kit.wrap(page_results(over=900, max_bytes=2500))
    ids = [*map(id_in, await results_of(kit, calls(*"abc"), concurrency=1))]
    gc.collect()
    found = [await kit.call(ENV, "read_result", {"id": id}) for id in ids]
    assert [isinstance(one, Ok) for one in found] == [False, True, True]


def test_a_tool_of_the_readers_name_is_a_clash():
    with pytest.raises(DuplicateToolName, match="read_result"):
        Toolkit.make(giving("a", name="read_result")).wrap(page_results())


async def test_a_journal_brings_back_the_whole_for_the_caller_and_for_paging(tmp_path):
    text = LOG + "only in this test"

    def toolkit():
        return Toolkit.make(giving(text)).wrap(page_results())

    async with open_store(tmp_path / "chats.db") as store:
        run = agent(ask(), toolkit(), journal=store.journal("a"))
        await run.drain().run(ScriptedModel(tool_call("0", "give"), "Done.").env)
    del run, store
    gc.collect()
    async with open_store(tmp_path / "chats.db") as store:
        (result,) = (await store.journal("a").history())[2].tool_results
    assert result.whole().value == text
    page = await toolkit().call(ENV, "read_result", {"id": id_in(result), "search": "only in"})
    assert "only in this test" in page.value
