"""OpenAI's audio endpoints, which local servers speak too."""

from collections.abc import Mapping

from uaifx.llm import JsonObject
from uaifx.wire import Body

from ._audio import AudioError
from ._remote import RemoteSynthesizer, RemoteTranscriber, read_audio_body
from ._synthesis import AudioSink

_MAX_UPLOAD_BYTES = 25 * 2**20


class OpenAITranscriber(RemoteTranscriber):
    def _form(self, language: str | None, size: int) -> tuple[str, Mapping[str, str | None]]:
        model = self.remote.model
        if model.provider == "openai" and size > _MAX_UPLOAD_BYTES:
            raise AudioError(
                "The audio is over the 25 MiB that OpenAI takes. Cut it, or save it as MP3."
            )
        # Each model ignores the other field. A gateway may put the vendor before the name.
        field = "languages[]" if "gpt-transcribe" in model.id else "language"
        return "/audio/transcriptions", {"model": model.id, field: language}


class OpenAISynthesizer(RemoteSynthesizer):
    def _request(self, text: str, voice: str, streaming: bool) -> tuple[str, JsonObject]:
        # Not "pcm", whose rate differs among servers and is stated nowhere.
        request = {"model": self.remote.model.id, "input": text, "voice": voice}
        return "/audio/speech", {**request, "response_format": "wav"}

    async def _read(self, body: Body, sink: AudioSink) -> None:
        await read_audio_body(body, sink, None)
