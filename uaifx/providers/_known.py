"""What is known of a model from its name. A name that is not listed gets no limits and no refusals.

The figures are those on which the lists of genai-prices and LiteLLM agree. Aliases such as
`-latest` are left out, since they move on to other models.
"""

import functools
import re
from typing import Any

import attrs

from uaifx._frozen import frozen
from uaifx.llm import Capabilities, Limits, Model
from uaifx.wire import Adapter

from ._claude import claude

_DATED = r"(-\d{4}(-\d\d-\d\d)?)?"
# A pattern for the whole id, its window, its longest answer, and what it certainly lacks.
_Row = tuple[str, int, int | None, str]
_OPENAI: list[_Row] = [
    (r"gpt-3\.5-turbo(-0125|-1106|-16k)?", 16_385, 4096, "images reasoning structured_output"),
    (r"gpt-4(-0613)?", 8192, None, "images reasoning structured_output"),
    (r"gpt-4-turbo(-2024-04-09)?|gpt-4o-2024-05-13", 128_000, 4096, "reasoning structured_output"),
    (rf"gpt-4o(-mini)?{_DATED}", 128_000, 16_384, "reasoning"),
    (rf"gpt-4\.1(-mini|-nano)?{_DATED}", 1_000_000, 32_768, "reasoning"),
    (rf"o3-mini{_DATED}", 200_000, 100_000, "images"),
    (rf"(o1|o3|o1-pro|o3-pro|o4-mini){_DATED}", 200_000, 100_000, ""),
    (rf"gpt-5(\.[12])?(-mini|-nano|-codex)?{_DATED}|gpt-5\.3-codex", 400_000, 128_000, ""),
    (rf"gpt-5\.4-(mini|nano){_DATED}", 400_000, 128_000, ""),
    (rf"gpt-5\.5(-pro)?{_DATED}", 1_000_000, 128_000, ""),
    (rf"gpt-5\.4(-pro)?{_DATED}", 1_050_000, 128_000, ""),
    (r"gpt-5\.6|gpt-(5\.6|6|6\.[123])-(astra|sol|terra|luna)", 1_050_000, 128_000, ""),
]
_XAI: list[_Row] = [
    (r"grok-4\.(3|20)(-0309)?(-(non-)?reasoning)?", 1_000_000, None, ""),
    (r"grok-4\.[567]", 500_000, None, ""),
    (r"grok-code-fast-1|grok-build-0\.1", 256_000, None, ""),
]
_NOVA = r"(.*[./])?amazon\.nova-"
_ROWS: dict[str, list[_Row]] = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "xai": _XAI,
    "xai-responses": _XAI,
    "gemini": [
        (r"gemini-(2\.5|3|3\.[15678])-(pro|flash|flash-lite)(-preview)?", 1_048_576, 65_536, ""),
        (r"gemini-4-(argon|carbon|hydrogen|neon)", 1_048_576, None, ""),
        (r"gemma-4-(26b-a4b|31b)-it", 262_144, 32_768, ""),
    ],
    "bedrock": [
        (rf"{_NOVA}micro-v1:0", 128_000, 10_000, "images structured_output"),
        (rf"{_NOVA}(lite|pro)-v1:0", 300_000, 10_000, "structured_output"),
        (rf"{_NOVA}premier-v1:0", 1_000_000, 10_000, "structured_output"),
        (rf"{_NOVA}2-lite-v1:0", 1_000_000, 64_000, ""),
    ],
    "mistral": [
        (r"(mistral-large|ministral-(8|14)b)-2512", 262_144, None, "reasoning"),
        (r"mistral-(medium-3-5|small-2603)", 262_144, None, ""),
        (r"mistral-large-4", 1_048_576, None, ""),
    ],
    "deepseek": [(r"deepseek-(flash|v4-flash|v4-pro)", 1_000_000, 393_216, "structured_output")],
    "groq": [
        (r"openai/gpt-oss-(20|120)b", 131_072, 65_536, "images structured_output"),
        (r"qwen/qwen3\.8-27b", 131_072, 16_384, "structured_output"),
        (r"qwen/qwen3(-32b|\.6-27b)", 131_072, None, "structured_output"),
    ],
}
_LAST_KNOWN_CLAUDE = (5, 6)


@functools.lru_cache(maxsize=256)
def _known(provider: str, id: str) -> tuple[Limits, Capabilities]:
    if provider == "openrouter":  # which leaves out what a model lacks, and does not refuse it
        maker, _, name = id.partition("/")
        own = {"anthropic": "anthropic", "openai": "openai", "google": "gemini"}.get(maker, "")
        return _known(own, name)[0], Capabilities()
    model = claude(id) if provider in ("anthropic", "bedrock") else None
    if model and model.family and (3, 0) <= model.version <= _LAST_KNOWN_CLAUDE:
        window = 1_000_000 if model.version >= (4, 6) else 200_000
        limits = Limits(context_tokens=window, max_output_tokens=model.max_output)
        return limits, Capabilities(reasoning=model.version >= (3, 7))
    for pattern, window, longest, lacks in _ROWS.get(provider, ()):
        if re.fullmatch(pattern, id):
            limits = Limits(context_tokens=window, max_output_tokens=longest)
            return limits, Capabilities(**dict.fromkeys(lacks.split(), False))
    return Limits(), Capabilities()


@frozen
class BuiltInAdapter(Adapter):
    """Its models carry what is known of them, wherever the caller says nothing."""

    def model(self, id: str, **options: Any) -> Model:
        made = super().model(id, **options)
        limits, capabilities = _known(self.id, id)
        given = attrs.asdict(made.limits, filter=lambda _, value: value is not None)
        return attrs.evolve(
            made,
            limits=attrs.evolve(limits, **given),
            capabilities=options.get("capabilities") or capabilities,
        )
