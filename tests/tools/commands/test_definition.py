from typing import Protocol

import pytest

from tests.tools.commands.support import ENV, JOB, Count, Job, Missing, copy, kit_of, raising
from uaifx import MissingRequirement, ToolContext, ToolFailure, Toolkit, service, tool
from uaifx.tools.commands import (
    DefinitionMismatch,
    Stdio,
    client,
    command,
    declared_error,
    definition,
)


class Store(dict): ...


class Notes(Protocol):
    @command()
    def get(self, key: str, *, fallback: str = "none") -> str: ...

    @command()
    def size(self) -> int: ...


@Notes.get.handler
async def get(ctx: ToolContext[Store], io: Stdio, key: str, *, fallback: str = "other") -> str:
    return service(ctx, Store).get(key, fallback)


@Notes.size.handler
async def size(ctx: ToolContext, io: Stdio) -> int:
    return 7


NOTES = definition("notes", Notes)
KIT = NOTES.implement(size, get)
STORED = ENV.bind(Store).to(Store(a="b"))


async def test_one_toolkit_serves_a_model_and_a_client():
    assert [*KIT] == ["notes__get", "notes__size"]
    assert (await KIT.call(STORED, "notes__get", {"key": "a"})).value == "b"
    assert (await KIT.call(STORED, "notes__get", {"key": "z"})).value == "none"
    notes = client(NOTES, KIT.namespace("mine")).using(STORED)
    assert [await notes.get("a"), await notes.get("z"), await notes.size()] == ["b", "none", 7]


def test_requirements_are_checked():
    with pytest.raises(MissingRequirement, match=r"Store .*notes__get"):
        client(NOTES, KIT).using(ENV)


def test_each_command_needs_its_own_handler():
    with pytest.raises(DefinitionMismatch, match="no handler for size"):
        NOTES.implement(get)
    for stranger in (kit_of(copy)["job__run"], tool(lambda: 1, name="other")):
        with pytest.raises(DefinitionMismatch, match="not a handler"):
            NOTES.implement(get, size, stranger)


async def other_name(ctx: ToolContext, io: Stdio, file: str) -> Count: ...
async def other_type(ctx: ToolContext, io: Stdio, path: int) -> Count: ...
async def other_result(ctx: ToolContext, io: Stdio, path: str) -> str: ...
async def no_streams(ctx: ToolContext, path: str) -> Count: ...
def not_async(ctx: ToolContext, io: Stdio, path: str) -> Count: ...


@pytest.mark.parametrize("handler", [other_name, other_type, other_result, no_streams, not_async])
def test_a_mismatched_handler_is_refused(handler):
    with pytest.raises(DefinitionMismatch, match=r"Job\.run"):
        Job.run.handler(handler)


@pytest.mark.parametrize(
    ("wanted", "implemented", "fits"),
    [
        ("1", "1.0.0", True),
        ("1.9", "1.10", True),
        ("1.3", "1.2", False),
        ("1.0", "2.0", False),
        ("0.1", "0.1.4", True),
        ("0.1", "0.2", False),
    ],
)
def test_versions(wanted, implemented, fits):
    kit = definition("notes", Notes, version=implemented).implement(get, size)
    if fits:
        assert client(definition("notes", Notes, version=wanted), kit).toolkit is kit
    else:
        with pytest.raises(DefinitionMismatch, match=f"version {implemented}"):
            client(definition("notes", Notes, version=wanted), kit)


async def test_a_client_is_held_to_the_shape_of_the_implementation():
    class Older(Protocol):
        @command()
        def get(self, key: str) -> str: ...

    class Drifted(Protocol):
        @command()
        def get(self, key: int) -> str: ...

    class Streaming(Protocol):
        @command(stdout=True)
        def size(self) -> int: ...

    assert await client(definition("notes", Older), KIT).using(STORED).get("a") == "b"
    for commands, why in ((Drifted, "key is integer"), (Streaming, "other streams")):
        with pytest.raises(DefinitionMismatch, match=why):
            client(definition("notes", commands), KIT)
    with pytest.raises(DefinitionMismatch, match="no implementations"):
        client(JOB, KIT)
    with pytest.raises(DefinitionMismatch, match="2 implementations"):
        client(NOTES, Toolkit.compose(KIT, KIT.namespace("b")))


def test_bad_definitions():
    class Undecorated(Protocol):
        def get(self) -> str: ...

    with pytest.raises(TypeError, match="get of a is not a command"):
        definition("a", Undecorated)
    with pytest.raises(ValueError, match="tool name"):
        definition("my notes", Notes)
    with pytest.raises(ValueError, match="version"):
        definition("a", Notes, version="latest")
    with pytest.raises(TypeError, match="exception classes"):
        command(errors=str)(Undecorated.get)


async def test_a_model_sends_and_gets_text():
    kit = kit_of(copy)
    (descriptor,) = kit.descriptors()
    assert [*descriptor.parameters["properties"]] == ["path", "stdin"]
    assert "at most 100 bytes" in descriptor.description
    whole = await kit.call(ENV, "job__run", {"stdin": "é" * 50})
    assert whole.value == {"result": {"size": 100}, "stdout": "é" * 50, "stderr": ""}
    cut = await kit.call(ENV, "job__run", {"stdin": "a" * 60 + "z" * 60})
    assert cut.value["stdout"] == "a" * 50 + "\n[... 20 of 120 bytes left out ...]\n" + "z" * 50


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (Missing("a"), 'Missing: {"path":"a"}\nstdout:\nso far'),
        (ToolFailure("no"), "no\nstdout:\nso far"),
        (KeyError("private"), "The tool failed with an internal error."),
    ],
)
async def test_what_a_model_reads_of_a_failure(error, reason):
    failure = await kit_of(raising(error, b"so far")).call(ENV, "job__run", {})
    assert (failure.kind, failure.reason) == ("execution_error", reason)


async def test_a_cut_leaves_no_half_of_a_word():
    text = "a" * 45 + " hunter2 " + "b" * 30 + " hunter2 " + "c" * 45
    shown = (await kit_of(copy).call(ENV, "job__run", {"stdin": text})).value["stdout"]
    assert shown == "a" * 45 + " \n[... 46 of 138 bytes left out ...]\n " + "c" * 45


async def test_middleware_can_tell_a_declared_error_from_a_crash():
    for error, declared in ((Missing("a"), Missing("a")), (KeyError(), None)):
        kit = kit_of(raising(error))
        assert declared_error(kit["job__run"], await kit.call(ENV, "job__run", {})) == declared
