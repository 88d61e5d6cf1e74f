"""Layers that provide the speech services."""

from collections.abc import AsyncIterable, Callable
from contextlib import AbstractAsyncContextManager
from types import MappingProxyType

import attrs
import trio

from uaifx.client import Client, model
from uaifx.effect import Context, Env, Layer, Secret, layer
from uaifx.llm import BaseLanguageModel, LanguageModel, Model, ModelEvent, Request, UnsupportedError
from uaifx.providers import PROVIDERS, built_in_adapter
from uaifx.wire import Auth, Remote
from uaifx.wire._adapting._endpoint import checked_base_url

from ._elevenlabs import ElevenLabsSynthesizer, ElevenLabsTranscriber
from ._extra import load_all
from ._mistral import MistralSynthesizer, MistralTranscriber
from ._openai import OpenAISynthesizer, OpenAITranscriber
from ._services import SpeechSynthesizer, Transcriber


@attrs.frozen
class _Provider:
    """Its default models and voice, and how its services are made."""

    batch: str | None
    live: str | None
    speech: str | None
    voice: str
    transcriber: Callable[..., Transcriber]
    synthesizer: Callable[[Remote, str], SpeechSynthesizer]


_PROVIDERS = MappingProxyType(
    {
        "elevenlabs": _Provider(
            "scribe_v2",
            "scribe_v2_realtime",
            "eleven_flash_v2_5",
            "JBFqnCBsd6RMkjVDRZzb",
            ElevenLabsTranscriber,
            ElevenLabsSynthesizer,
        ),
        "mistral": _Provider(
            "voxtral-mini-latest",
            "voxtral-mini-transcribe-realtime-3",
            "voxtral-mini-tts-latest",
            "en_paul_neutral",
            MistralTranscriber,
            MistralSynthesizer,
        ),
        "openai": _Provider(
            "gpt-transcribe", None, "gpt-4o-mini-tts", "alloy", OpenAITranscriber, OpenAISynthesizer
        ),
        "openai-compatible": _Provider(
            None, None, None, "alloy", OpenAITranscriber, OpenAISynthesizer
        ),
    }
)

SPEECH_PROVIDERS = tuple(_PROVIDERS)
"""What may stand before the colon in the name of a speech model."""


def transcriber(
    name: str,
    *,
    api_key: str | Secret | None = None,
    base_url: str | None = None,
    client: Client | None = None,
) -> Layer[Transcriber]:
    """A layer for `"provider:id"`, or for `"provider"` and its default models.

    Recordings and live audio take different models. An id with "realtime" or "live" in it names
    the live one, and any other the one for recordings. The layer sends through `client`, which
    must be open, or else opens its own.
    """
    provider, defaults, id = _parse(name)
    is_live = defaults.live is not None and ("realtime" in id or "live" in id)
    batch, live = (defaults.batch, id) if is_live else (id or defaults.batch, defaults.live)
    target = _target(provider, batch, api_key, base_url)

    @layer
    async def transcriber(ctx: Context) -> Transcriber:
        remote = (await _opened(ctx, client)).remote(*target)
        return defaults.transcriber(remote, live) if live else defaults.transcriber(remote)

    return transcriber()


def synthesizer(
    name: str,
    *,
    voice: str | None = None,
    api_key: str | Secret | None = None,
    base_url: str | None = None,
    client: Client | None = None,
) -> Layer[SpeechSynthesizer]:
    """A layer for `"provider:id"`, or for `"provider"` and its default model.

    `voice` is for calls that name none. `client` is as for `transcriber`.
    """
    provider, defaults, id = _parse(name)
    target = _target(provider, id or defaults.speech, api_key, base_url)

    @layer
    async def synthesizer(ctx: Context) -> SpeechSynthesizer:
        remote = (await _opened(ctx, client)).remote(*target)
        return defaults.synthesizer(remote, voice or defaults.voice)

    return synthesizer()


def mistral(
    *,
    voice: str | None = None,
    api_key: str | Secret | None = None,
    base_url: str | None = None,
    client: Client | None = None,
) -> Layer[LanguageModel | Transcriber | SpeechSynthesizer]:
    """All three services on one key and one pool of connections.

    A request for a plain `model("mistral:id")` gets this layer's key and URL. Any other request
    is sent as it is.
    """
    account, _ = _target("mistral", "any", api_key, base_url)

    @layer
    async def mistral(ctx: Context) -> Env[LanguageModel | Transcriber | SpeechSynthesizer]:
        shared, key, url = await _opened(ctx, client), account.api_key, account.base_url
        hearing = transcriber("mistral", api_key=key, base_url=url, client=shared)
        saying = synthesizer("mistral", voice=voice, api_key=key, base_url=url, client=shared)
        return await ctx.enter(_OnAccount(shared, account).env.provide(hearing.merge(saying)))

    return mistral()


class _OnAccount(BaseLanguageModel):
    def __init__(self, client: Client, account: Model) -> None:
        self._client = client
        self._account = account
        # The key goes to no URL that the layer's owner did not choose.
        self._urls = (account.base_url, model(str(account)).base_url)

    def stream(self, request: Request, /) -> AbstractAsyncContextManager[AsyncIterable[ModelEvent]]:
        asked, own = request.model, self._account
        if asked.provider == own.provider and not asked.api_key and asked.base_url in self._urls:
            ours = attrs.evolve(asked, api_key=own.api_key, base_url=own.base_url)
            request = request.evolve(model=ours)
        return self._client.stream(request)


def _parse(name: str) -> tuple[str, _Provider, str]:
    provider, _, id = map(str.strip, name.partition(":"))
    if provider not in _PROVIDERS:
        raise UnsupportedError(
            f"Unknown speech provider in {name!r}. Write provider:id, where the provider is one "
            f"of {', '.join(_PROVIDERS)}."
        )
    return provider, _PROVIDERS[provider], id


def _target(
    provider: str, id: str | None, api_key: str | Secret | None, base_url: str | None
) -> tuple[Model, Auth]:
    if not id:
        raise UnsupportedError(f"{provider} has no default model. Write {provider}:id.")
    if provider in PROVIDERS:
        adapter = built_in_adapter(provider)
        return adapter.model(id, api_key=api_key, base_url=base_url), adapter.auth
    auth = Auth.header("xi-api-key", "ELEVENLABS_API_KEY")  # it has no language models
    url = checked_base_url(base_url or "https://api.elevenlabs.io/v1")
    key = Secret(api_key) if isinstance(api_key, str) else api_key
    return Model(
        id, provider, provider, url, api_key=key, key_variables=auth.variables, key_required=True
    ), auth


async def _opened(ctx: Context, client: Client | None) -> Client:
    await trio.to_thread.run_sync(load_all)  # or the first chunk of audio would block on imports
    return client or await ctx.enter(Client())
