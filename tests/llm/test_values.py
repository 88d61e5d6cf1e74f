import pytest

from uaifx import (
    Document,
    Image,
    Message,
    Ok,
    Request,
    Text,
    Usage,
    assistant,
    dump_history,
    model,
    system,
    tool_call,
    tool_result,
    user,
)

MODEL = model("vllm:m")


def test_prompt_appends_and_evolve_keeps_the_rest():
    first = Request(MODEL, system="S", messages=iter([user("a")]), prompt="b", stop="END")
    second = first.evolve(model=model("groq:n"), prompt=user("c"))
    assert [message.text for message in first.messages] == ["a", "b"]
    assert [message.text for message in second.messages] == ["a", "b", "c"]
    assert (str(second.model), second.system, second.stop) == ("groq:n", (Text("S"),), ("END",))


def test_equal_values_hash_alike():
    def build():
        call = tool_call("a", "f", {"x": [1]})
        result = tool_result(call, Ok({}, attachments=[Image(url="https://a.test")]))
        return Request(MODEL, messages=[assistant(call), result], headers={"a": "b"})

    assert len({build(), build()}) == 1


def test_a_result_is_tied_to_its_call():
    assert tool_result(tool_call("a", "f"), 1).parts == (Ok(1, call_id="a", name="f"),)


def test_usage_adds_up_and_unknown_stays_unknown():
    assert Usage(1, 2, None, 0) + Usage(10, None, 5) == Usage(11, 2, 5, 0, None)


def test_media_from_a_file(tmp_path):
    for name in ("a.png", "unknown"):
        (tmp_path / name).write_bytes(b"123")
    image = Image.from_path(tmp_path / "a.png")
    assert image == Image(b"123", "image/png", name="a.png")
    assert "<3 bytes>" in repr(image)
    with pytest.raises(ValueError, match="media_type="):
        Document.from_path(tmp_path / "unknown")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Request("vllm:m"), "starts with a model"),
        (lambda: Request(MODEL, messages=[{"role": "user"}]), "not a dict"),
        (lambda: Request(MODEL, tools=[print]), "Toolkit"),
        (lambda: Request(MODEL, tool_choice="read"), "ForceTool"),
        (lambda: Request(MODEL, reasoning=True), "reasoning is none"),
        (lambda: Request(MODEL, provider_options={"seed": 1}), "by provider"),
        (lambda: Request(MODEL, max_token=1), "max_token"),
        (lambda: user(tool_call("a", "f")), "cannot hold a ToolCall"),
        (lambda: system(Image(url="https://a.test")), "cannot hold"),
        (lambda: tool_call("a", "f", [1]), "a dict or text, not list"),
        (lambda: dump_history([{"role": "user"}]), "takes messages"),
        (lambda: Message("robot", "a"), "role"),
        (lambda: Image("a.png"), "url="),
    ],
)
def test_a_mistake_is_explained_at_once(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake()
