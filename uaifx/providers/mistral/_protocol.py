"""Lowers a request to Mistral's chat API, which refuses every field that it does not document."""

from uaifx.llm import ForceTool, JsonObject, Request, UnsupportedError
from uaifx.wire import Decoder, Patch, encoded_once

from .._openai import refuse_budget
from ..openai_chat import ChatCompletions
from ._decoder import MistralDecoder
from ._hosted import HostedDecoder
from ._messages import lower_message
from ._patches import MISTRAL_PATCHES, never_reasons

_NOT_IN_CHAT = ("web_search", "web_search_premium", "code_execution", "code_interpreter")


class MistralChat(ChatCompletions):
    """Mistral's dialect of Chat Completions."""

    patches: tuple[Patch, ...] = MISTRAL_PATCHES

    def validate(self, request: Request) -> None:
        if request.reasoning is not None and never_reasons(request.model):
            raise UnsupportedError(f"{request.model} does not reason. Leave out reasoning=.")
        refuse_budget(request)
        for tool in request.tools:
            if tool.provider and tool.name in _NOT_IN_CHAT:
                raise UnsupportedError(
                    f"Mistral has {tool.name!r} only in its Conversations API, not in chat."
                )
            if tool.provider and request.tool_choice == ForceTool(tool.name):
                raise UnsupportedError("Mistral cannot be made to use a tool that it runs itself.")

    def prepare(self, request: Request) -> JsonObject:
        target = super().prepare(request.evolve(messages=()))
        target["messages"] += encoded_once(request.messages, lower_message, lower_message)
        del target["stream_options"]  # usage comes unasked
        return target

    def decoder(self, request: Request) -> Decoder:
        hosts = any(tool.provider for tool in request.tools)
        return HostedDecoder(request) if hosts else MistralDecoder(request)

    def limit_fields(self, request: Request) -> JsonObject:
        return {"max_tokens": request.max_tokens, "reasoning_effort": request.reasoning}
