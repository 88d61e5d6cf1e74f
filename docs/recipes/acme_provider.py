"""A whole provider, outside uaifx: Acme, a made-up API that streams one JSON object a line."""

from collections.abc import Iterator

from uaifx import (
    Adapter,
    Auth,
    CacheHint,
    Endpoint,
    Failure,
    ForceTool,
    Message,
    Ok,
    Part,
    Patch,
    Request,
    Text,
    ToolCall,
    UnsupportedError,
    Usage,
)
from uaifx.llm import Finish, Json, JsonObject, encode_json
from uaifx.providers import FOREIGN_PARTS, MALFORMED_CALLS, PAIR_RESULTS
from uaifx.wire import Decoder, Frame, Protocol, check_frame_size, encoded_once, provider_error


class JsonLines:
    """The framing: a line may arrive in any number of reads."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._line += ending
            yield from self.close()
        self._line += rest
        check_frame_size(len(self._line))

    def close(self) -> Iterator[Frame]:
        line, self._line = bytes(self._line), bytearray()
        if line.strip():
            yield "", line


FINISHES: dict[str, Finish] = {"done": "stop", "limit": "length", "blocked": "content_filter"}


class AcmeDecoder(Decoder):
    ending: tuple[Finish, Usage] | None = None

    def process(self, chunk: Json) -> None:
        match chunk:
            case {"say": text}:
                self.turn.text().write(text)
            case {"use": name, "ref": id, "with": arguments}:
                self.turn.call(id, name).write(encode_json(arguments).decode())
            case {"end": why, "read": read, "wrote": wrote}:
                self.ending, self.done = (FINISHES.get(why, "other"), Usage(read, wrote)), True
            case {"error": _}:
                raise provider_error(chunk)

    def finish(self) -> tuple[Finish, Usage] | None:
        return self.ending  # None, after a cut stream, becomes an IncompleteError


def cap_temperature(request: Request) -> Request:
    return request.evolve(temperature=1.0) if (request.temperature or 0) > 1 else request


class Acme(Protocol):
    patches = (
        Patch.request("acme.temperature", reason="Acme takes at most 1.", apply=cap_temperature),
        FOREIGN_PARTS,
        MALFORMED_CALLS,
        PAIR_RESULTS,
    )

    def validate(self, request: Request) -> None:
        lacking = {
            "reasoning": request.reasoning not in (None, "none"),
            "output_schema": request.output_schema is not None,
            "parallel_tool_calls": request.parallel_tool_calls is False,
            "top_p": request.top_p is not None,
            "stop": bool(request.stop),
            "tools of its own": any(tool.provider for tool in request.tools),
        }
        if missing := [name for name, is_used in lacking.items() if is_used]:
            raise UnsupportedError(f"Acme has no {' or '.join(missing)}.")

    def prepare(self, request: Request) -> JsonObject:
        choice = request.tool_choice
        return {
            "rules": [part.text for part in request.system if isinstance(part, Text)],
            "log": encoded_once(request.messages, "acme", lower_message),
            "tools": {
                tool.name: {"about": tool.description, "takes": tool.parameters}
                for tool in request.tools
            },
            "use": [choice.name] if isinstance(choice, ForceTool) else choice,
            "limit": request.max_tokens,
            "heat": request.temperature,
        }

    def decoder(self, request: Request) -> Decoder:
        return AcmeDecoder(request)


def lower_message(message: Message) -> list[Json]:
    parts = [part for part in message.parts if not isinstance(part, CacheHint)]
    return [{"from": message.role, **lower_part(part)} for part in parts]


def lower_part(part: Part) -> JsonObject:
    match part:
        case Text(text):
            return {"say": text}
        case ToolCall(id, name, input):
            return {"use": name, "ref": id, "with": input}
        case Ok(value, call_id=id, attachments=()):
            return {"ref": id, "gave": value}
        case Failure(reason=reason, call_id=id):
            return {"ref": id, "failed": reason}
    raise UnsupportedError("Acme takes no images or documents.")


ACME = Adapter.from_protocol(
    "acme",
    protocol=Acme(),
    endpoint=Endpoint("https://api.acme.example/v1", lambda request: f"/{request.model.id}/talk"),
    auth=Auth.header("x-acme-key", "ACME_API_KEY"),
    framing=JsonLines,
)
