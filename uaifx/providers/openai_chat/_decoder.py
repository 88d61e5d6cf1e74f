"""Reads the stream of Chat Completions, in all the dialects that servers have made of it."""

import msgspec

from uaifx.llm import (
    Citation,
    Finish,
    HostedToolCall,
    HostedToolResult,
    Json,
    JsonObject,
    OverloadedError,
    Request,
    ServerError,
    Usage,
)
from uaifx.wire import CallDraft, TextDraft, provider_error, token_count

from .._content import generated_image, json_text
from .._openai import OpenAiDecoder, citation, is_whole, total_output

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "sensitive", "safety", "refusal"), "content_filter"),
}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    arguments: str
    name: None = None


class _CallFragment(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    index: int
    function: _Arguments
    id: None = None
    type: str | None = None


class _PlainDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str | None = None
    role: str | None = None
    refusal: None = None
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: tuple[_CallFragment] | None = None


class _PlainChoice(msgspec.Struct, gc=False):
    delta: _PlainDelta
    index: int = 0
    finish_reason: None = None
    error: None = None


class _PlainChunk(msgspec.Struct, gc=False):
    """Every field that `process` reads is here, and says nothing but text or arguments."""

    choices: tuple[_PlainChoice]
    object: str = ""
    usage: None = None
    error: None = None
    x_groq: None = None
    citations: tuple[()] | msgspec.UnsetType = msgspec.UNSET


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode


class ChatDecoder(OpenAiDecoder[TextDraft | CallDraft]):
    """For another dialect, override the `read_` methods."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._citations: list[Citation] = []
        self._sources: list[Json] = []
        self._details: list[tuple[JsonObject, dict[str, list[str]]]] = []
        self._call_at: dict[Json, tuple[str | None, CallDraft]] = {}
        self._call_named: dict[str, CallDraft] = {}
        self._calls: list[CallDraft] = []
        self._last_index: Json = None
        self._hosted: set[Json] = set()
        self._started = self._refused = False
        self.finish_reason: str | None = None
        """As the server spelled it, in lower case."""
        self.usage: JsonObject = {}
        """The latest native usage object."""

    def _extend(self, run: TextDraft | CallDraft, data: bytes) -> bool:
        chunk = _decode_plain(data)
        [choice] = chunk.choices
        if choice.index or chunk.object == "error" or chunk.citations is not msgspec.UNSET:
            return False
        content, calls = choice.delta.content, choice.delta.tool_calls
        if calls is None and content is not None and type(run) is TextDraft:
            run.write(content)
        elif (
            calls and not content and type(run) is CallDraft and calls[0].index == self._last_index
        ):
            run.write(calls[0].function.arguments)
        else:
            return False
        return True

    def process(self, chunk: Json) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise provider_error(chunk)
        if (groq := chunk.get("x_groq")) and groq.get("error"):
            raise provider_error(groq)
        if usage := chunk.get("usage") or (groq and groq.get("usage")):
            self.usage = usage
        if "citations" in chunk:  # Perplexity repeats them all in every chunk
            self._sources = chunk.get("search_results") or chunk["citations"] or []
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue  # only the first of several requested answers is ours
            if delta := choice.get("delta"):
                self.read_delta(delta)
            elif not self._started and (whole := choice.get("message")):
                self.read_delta(whole)  # a gateway that streams the finished answer as one event
            self._started = True
            if choice.get("error"):
                raise provider_error(choice)
            if reason := choice.get("finish_reason"):
                self._finished_by(reason.lower().partition(":")[0])
                self.usage = choice.get("usage") or self.usage

    def finish(self) -> tuple[Finish, Usage] | None:
        reason = self.finish_reason
        if reason is None:
            # Some servers never give a reason, but a gateway also sends [DONE] after a failure.
            cut = any(call.written.strip() and not is_whole(call) for call in self._calls)
            if cut or not (self.done and self._started):
                return None
        if reason in ("error", "network_error", "abort"):
            raise ServerError(f"The server gave up on its answer, with finish reason {reason!r}.")
        if reason == "insufficient_system_resource":
            raise OverloadedError("The server ran out of capacity in the middle of its answer.")
        if self._details:
            self.turn.reasoning().data["reasoning_details"] = [
                detail | {key: "".join(pieces) for key, pieces in texts.items()}
                for detail, texts in self._details
            ]
        self._records.add(len(self._sources))
        self._citations += [
            Citation(url=source) if isinstance(source, str) else citation(source)
            for source in self._sources
        ]
        if self._citations:
            self.turn.text().citations += self._citations
        finish = "content_filter" if self._refused else _FINISHES.get(reason or "stop", "other")
        return finish, _usage(self.usage)

    def _finished_by(self, reason: str) -> None:
        # Gateways add a last chunk that says "stop", whatever came before it.
        if self.finish_reason is None or _FINISHES.get(reason) not in ("stop", "tool_calls"):
            self.finish_reason = reason

    def read_delta(self, delta: JsonObject) -> None:
        """Take in the `delta` of the first choice."""
        self._thinking(delta)
        if content := delta.get("content"):
            self.read_content(content)
        elif audio := delta.get("audio"):
            self.read_content(audio.get("transcript") or "")
        if refusal := delta.get("refusal"):
            self._refused = True
            self.read_content(refusal)
        for fragment in delta.get("tool_calls") or ():
            self.read_tool_call(fragment)
        if function := delta.get("function_call"):  # how a call was sent before there were tools
            self.read_tool_call({"function": function})
        for image in delta.get("images") or ():
            self.turn.add(generated_image(image))
        for executed in delta.get("executed_tools") or ():
            self._hosted_call(executed)
        for annotation in delta.get("annotations") or ():
            if cited := annotation.get("url_citation"):
                self._records.add()
                self._citations.append(citation(cited))

    def read_content(self, content: Json) -> None:
        """Take in a delta's `content`: text, or a list of typed parts."""
        if type(content) is not list:
            self._run = self.turn.text()
            self._run.write(content)
            return
        for part in content:
            if part.get("type") in ("reasoning", "thinking"):
                inner = part.get("summary") or part.get("thinking") or ()
                for piece in [{"text": inner}] if isinstance(inner, str) else inner:
                    self.turn.reasoning().write(piece.get("text") or "")
            elif part.get("type") == "image_url":
                self.turn.add(generated_image(part))
            elif text := part.get("text"):
                self.turn.text().write(text)

    def _thinking(self, delta: JsonObject) -> None:
        # Servers that send several of these fields put the same text in each.
        text = delta.get("reasoning_content") or delta.get("reasoning")
        if details := delta.get("reasoning_details"):
            for detail in details:
                self._reasoning_detail(detail)
            text = text or "".join(d.get("text") or d.get("summary") or "" for d in details)
            self.turn.reasoning()  # takes its place before the answer, even if it has no text
        if text:
            self.turn.reasoning().write(text)

    def _reasoning_detail(self, fragment: JsonObject) -> None:
        """Join the fragments of one block, whose signature covers its whole text."""
        last = self._details[-1][0] if self._details else None
        continues = (
            last is not None
            and "data" not in fragment
            and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
            and not (last.get("signature") and fragment.get("text"))
        )
        if not continues:
            self._records.add()
            self._details.append(({}, {}))
        detail, texts = self._details[-1]
        for key, value in fragment.items():
            if key in ("text", "summary") and isinstance(value, str):
                texts.setdefault(key, []).append(value)
            elif value is not None and value != "":
                detail[key] = value

    def read_tool_call(self, fragment: JsonObject) -> None:
        """Take in one item of a delta's `tool_calls`."""
        function = fragment.get("function") or {}
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        index = fragment.get("index")
        if index is None:
            index = self._last_index
        opened_as, call = self._call_at.get(index, (None, None))
        if call is None and not (id or name or arguments):
            return  # a placeholder
        earlier = self._call_named.get(id) if id and id != opened_as else None
        if earlier is not None and (not name or (call is not None and not is_whole(earlier))):
            call = earlier  # calls without indexes, interleaved
            self._call_at[index] = (id, call)
        elif call is None or _is_another(call, opened_as, id, name, arguments):
            call = self.turn.call(id, name)
            self._calls.append(call)
            self._call_at[index] = (id, call)
            self._call_named[id or ""] = call
        self._last_index, self._run = index, call
        call.name = call.name or str(name or "")
        if extra := fragment.get("extra_content"):  # Gemini's thought signature
            call.data["extra_content"] = extra
        if arguments is not None:
            call.write(arguments if isinstance(arguments, str) else json_text(arguments))

    def _hosted_call(self, executed: JsonObject) -> None:
        """Groq announces a tool, and then repeats it with its output."""
        id, origin = f"hosted_{executed.get('index')}", self.turn.model.origin()
        if id not in self._hosted:
            self._hosted.add(id)
            name, input = str(executed.get("type")), executed.get("arguments")
            self.turn.add(HostedToolCall(id, name, input, origin=origin))
        if (output := executed.get("output")) is not None:
            self.turn.add(HostedToolResult(id, output, origin=origin))


def _is_another(
    call: CallDraft, opened_as: str | None, id: str | None, name: Json, arguments: Json
) -> bool:
    """Whether a fragment opens a new call, although its index is that of `call`."""
    if not (id or name) or (id and id == opened_as):
        return False
    if name and call.name and (name != call.name or (id and opened_as)):
        return True
    # Some servers repeat the name, or make up an id, in every fragment. Then only the end of the
    # earlier arguments tells two calls apart.
    if isinstance(arguments, str):
        return arguments.lstrip().startswith("{") and is_whole(call)
    return bool(name and call.name) and is_whole(call)


def _usage(usage: JsonObject) -> Usage:
    prompt = usage.get("prompt_tokens_details") or usage.get("prompt_token_details") or {}
    completion = usage.get("completion_tokens_details") or {}
    input, output = (
        token_count(usage.get("prompt_tokens")),
        token_count(usage.get("completion_tokens")),
    )
    reasoning = token_count(completion.get("reasoning_tokens", usage.get("reasoning_tokens")))
    output = total_output(input, output, usage)
    cached = [
        prompt.get("cached_tokens"),
        *map(usage.get, ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")),
    ]
    cache_read = next((token_count(count) for count in cached if count is not None), None)
    return Usage(
        input, output, cache_read, token_count(prompt.get("cache_write_tokens")), reasoning
    )
