"""What OpenAI's two protocols, Chat Completions and Responses, have in common."""

import re

import attrs

from uaifx.llm import (
    Citation,
    Document,
    Image,
    Json,
    JsonObject,
    Model,
    OutputSchema,
    Request,
    UnsupportedError,
    decode_json,
)
from uaifx.wire import CallDraft, Decoder, Frame, When, parse_body, provider_error, token_count
from uaifx.wire._limits import check_values

from ._content import media_type, media_url
from ._deltas import DeltaDecoder, Run
from ._ordering import LATER_SYSTEM, LEADING_SYSTEM
from ._schemas.normal import normal_form
from ._schemas.strict import check_claude_compiles, strict_schema

BREAKPOINT: JsonObject = {"prompt_cache_breakpoint": {"mode": "explicit"}}

_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?\b")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")


def model_family(pattern: str) -> When:
    """A model's quirks follow it to whichever host serves it."""
    family = re.compile(pattern, re.IGNORECASE)
    return lambda request: family.search(str(request.model)) is not None


MISTRAL_MODELS = r"(mi[sx]|magis|minis|devs|codes|pix)tral"
# These chat templates raise at any system message but a first one. vLLM's models have any name.
_STRICT_TEMPLATE = model_family(rf"^vllm:|qwen|gemma|minimax|{MISTRAL_MODELS}")
ONE_SYSTEM_MESSAGE = (
    attrs.evolve(LEADING_SYSTEM, when=_STRICT_TEMPLATE),
    attrs.evolve(LATER_SYSTEM, when=_STRICT_TEMPLATE),
)


class OpenAiDecoder(DeltaDecoder[Run]):
    def decode(self, frame: Frame) -> Json:
        name, data = frame
        if len(data) < 16 and data.strip() == b"[DONE]":
            self.done = True
            return None
        if name == "error":
            raise provider_error(parse_body(data))
        return None if name in ("ping", "keepalive") else Decoder.decode(self, frame)


def gpt_version(model: Model) -> tuple[int, int]:
    """Of a model that OpenAI or Azure serves. For any other it is (0, 0)."""
    is_openai = model.provider.removesuffix("-chat") in ("openai", "azure")
    version = _GPT_VERSION.match(model.id) if is_openai else None
    return (int(version[1]), int(version[2] or 0)) if version else (0, 0)


def takes_breakpoints(model: Model) -> bool:
    """Earlier models cache by themselves, and refuse to be told where."""
    return model.provider.startswith("openai") and gpt_version(model) >= (5, 6)


def refuse_budget(request: Request) -> None:
    if isinstance(request.reasoning, int):
        raise UnsupportedError(
            f'{request.model} takes a reasoning effort such as "low", not a token budget.'
        )


def schema_format(request: Request, output: OutputSchema) -> JsonObject:
    strict = strict_schema(output.schema)
    schema = strict or normal_form(output.schema)
    check_claude_compiles(request, schema)  # behind a gateway
    return {"name": output.name, "schema": schema, "strict": strict is not None}


def plain_content(blocks: list[JsonObject]) -> Json:
    """Blocks of bare text as one string. Not every server takes a list, and none needs one."""
    if len(blocks) == 1 and blocks[0].keys() == {"type", "text"}:
        return blocks[0]["text"]
    if all(block.keys() == {"type", "text"} for block in blocks):
        return "\n\n".join(block["text"] for block in blocks)
    return [block for block in blocks if block.get("text") != ""]


def checked_image_url(image: Image) -> str:
    if image.url is None and media_type(image) not in _IMAGE_TYPES:
        raise UnsupportedError(f"An image must be PNG, JPEG, WebP or GIF, not {image.media_type}.")
    return media_url(image)


def file_name(document: Document, suffix: str) -> str:
    """The server tells a file's type by the end of its name."""
    name = document.name or "document"
    return (name[: -len(suffix)] if name.lower().endswith(suffix) else name) + suffix


def is_whole(call: CallDraft) -> bool:
    check_values(text := call.written)
    try:
        return isinstance(decode_json(text), dict)
    except ValueError:
        return False


def citation(source: JsonObject, offset: int = 0) -> Citation:
    """`offset` is where in the part the text that `source` indexes begins."""
    texts = (source.get("url"), source.get("title"), source.get("content") or source.get("snippet"))
    url, title, quote = (text if isinstance(text, str) else None for text in texts)
    start, end = token_count(source.get("start_index")), token_count(source.get("end_index"))
    if not end or start is None:
        return Citation(url=url, title=title, quote=quote)
    return Citation(url=url, title=title, quote=quote, start=start + offset, end=end + offset)


def total_output(input: int | None, output: int | None, usage: JsonObject) -> int | None:
    """xAI and Gemini count reasoning only in the grand total."""
    total = token_count(usage.get("total_tokens"))
    if total and input is not None and output is not None:
        return max(output, total - input)
    return output
