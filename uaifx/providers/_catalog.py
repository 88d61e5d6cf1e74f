"""The built-in adapters, and the providers that reuse one of them."""

import importlib
from collections.abc import Callable
from types import MappingProxyType
from typing import NamedTuple

import attrs

from uaifx.llm import UnsupportedError
from uaifx.wire import Adapter, Auth

from ._addresses import azure_url, ollama_url, url_from

# Imported on first use, so that a program pays only for the protocols that it speaks.
_ADAPTERS = MappingProxyType(
    {
        "anthropic": ("anthropic", "ANTHROPIC"),
        "bedrock": ("bedrock", "BEDROCK"),
        "gemini": ("gemini", "GEMINI"),
        "mistral": ("mistral", "MISTRAL"),
        "openai": ("openai_responses", "OPENAI"),
        "openai-chat": ("openai_chat", "OPENAI_CHAT"),
        "openai-compatible": ("openai_chat", "OPENAI_COMPATIBLE"),
    }
)


class _Preset(NamedTuple):
    base_url: str | Callable[[], str] | None
    auth: Auth
    protocol: str = "openai-compatible"


_PRESETS = MappingProxyType(
    {
        "azure": _Preset(azure_url, Auth.bearer("AZURE_OPENAI_API_KEY"), "openai"),
        "azure-chat": _Preset(azure_url, Auth.bearer("AZURE_OPENAI_API_KEY"), "openai-chat"),
        "deepseek": _Preset("https://api.deepseek.com/v1", Auth.bearer("DEEPSEEK_API_KEY")),
        "groq": _Preset(
            url_from("GROQ_BASE_URL", "https://api.groq.com/openai/v1", suffix="/openai/v1"),
            Auth.bearer("GROQ_API_KEY"),
        ),
        "ollama": _Preset(ollama_url, Auth.bearer("OLLAMA_API_KEY", required=False)),
        "openrouter": _Preset(
            url_from("OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1"),
            Auth.bearer("OPENROUTER_API_KEY"),
        ),
        "responses-compatible": _Preset(
            None, Auth.bearer("OPENAI_COMPATIBLE_API_KEY", required=False), "openai"
        ),
        "together": _Preset(
            url_from("TOGETHER_BASE_URL", "https://api.together.ai/v1"),
            Auth.bearer("TOGETHER_API_KEY"),
        ),
        "vllm": _Preset("http://localhost:8000/v1", Auth.bearer("VLLM_API_KEY", required=False)),
        "xai": _Preset("https://api.x.ai/v1", Auth.bearer("XAI_API_KEY")),
        "xai-responses": _Preset("https://api.x.ai/v1", Auth.bearer("XAI_API_KEY"), "openai"),
    }
)

PROVIDERS = tuple(sorted([*_ADAPTERS, *_PRESETS]))
"""What may stand before the colon in `model("provider:id")`."""


def built_in_adapter(protocol: str) -> Adapter:
    """The adapter for a model's `protocol`, as a start for `with_patches`.

    Raises `UnsupportedError` if there is none. A preset such as `groq` is not a protocol.
    """
    if protocol not in _ADAPTERS:
        raise UnsupportedError(
            f"No adapter speaks {protocol!r}. The built-in ones are {', '.join(_ADAPTERS)}; "
            "pass any other in Client(adapters=[...])."
        )
    module, name = _ADAPTERS[protocol]
    adapter: Adapter = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return adapter


def provider_defaults(provider: str) -> tuple[str, Adapter]:
    """A provider's protocol, and an adapter that holds its default URL and key variables."""
    preset = _PRESETS.get(provider)
    adapter = built_in_adapter(preset.protocol if preset else provider)
    if preset is None:
        return provider, adapter
    endpoint = attrs.evolve(adapter.endpoint, base_url=preset.base_url)
    return preset.protocol, attrs.evolve(adapter, id=provider, endpoint=endpoint, auth=preset.auth)
