"""Mistral's Voxtral models."""

from collections.abc import AsyncIterable, Mapping
from contextlib import AbstractAsyncContextManager
from urllib.parse import urlencode

import attrs

from uaifx.effect import Emit, open_producer
from uaifx.llm import IncompleteError, JsonObject, MalformedResponseError
from uaifx.wire import Body, ServerSentEvents, WebSocket, provider_error
from uaifx.wire._adapting._failures import json_object, text_field

from ._audio import RECOGNITION_FORMAT, Audio, AudioFormat
from ._remote import (
    IncomingAudio,
    RemoteSynthesizer,
    RemoteTranscriber,
    audio_field,
    given,
    send_live_audio,
)
from ._services import PartialTranscript, Transcript, TranscriptEvent
from ._synthesis import AudioSink

_PCM = AudioFormat("pcm_f32le", 24_000)
# Each partial transcript repeats the utterance, so one that never ends is closed at this length.
_MAX_UTTERANCE_CHARS = 10_000


@attrs.frozen
class MistralTranscriber(RemoteTranscriber):
    live_model: str

    def _form(self, language: str | None, size: int) -> tuple[str, Mapping[str, str | None]]:
        return "/audio/transcriptions", {"model": self.remote.model.id, "language": language}

    def transcribe_live(
        self, audio: AsyncIterable[Audio], /, *, language: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterable[TranscriptEvent]]:
        converse = self.remote.websocket(
            f"/audio/transcriptions/realtime?{urlencode({'model': self.live_model})}"
        )
        return open_producer(lambda emit: converse(_Realtime(audio, language, emit)), None)


@attrs.define
class _Realtime:
    _audio: AsyncIterable[Audio]
    _language: str | None
    _emit: Emit[TranscriptEvent]
    _ended: bool = False
    _in_turn: bool = False
    _turn_over: bool = False
    _utterance: str = ""
    _closed_chars: int = 0
    _last_closed: str = ""

    async def begin(self, socket: WebSocket) -> None:
        while (await self._receive(socket)).get("type") != "session.created":
            pass
        format = {"encoding": "pcm_s16le", "sample_rate": RECOGNITION_FORMAT.sample_rate}
        session = {"audio_format": format, "language": self._language, "turn_detection": {}}
        await socket.post({"type": "session.update", "session": given(session)})

    async def talk(self, socket: WebSocket) -> None:
        await send_live_audio(
            self._audio, lambda audio: socket.send({"type": "input_audio.append", "audio": audio})
        )
        self._ended = True
        await socket.send({"type": "input_audio.flush"})
        await socket.send({"type": "input_audio.end"})

    async def listen(self, socket: WebSocket) -> None:
        while True:
            event = await self._receive(socket)
            match event.get("type"):
                case "transcription.text.delta":
                    await self._extend(text_field(event, "text"))
                case "transcription.language":
                    self._language = text_field(event, "audio_language")
                case "turn.start":
                    if self._turn_over:  # it was too late to ask where its words end
                        await self._close_utterance()
                    self._in_turn, self._turn_over = True, False
                case "turn.end" if not self._ended:
                    # The words lag behind the audio, so the turn's last ones may be yet to come.
                    await socket.post({"type": "input_audio.flush_now"})
                case "turn.end":
                    self._turn_over = True
                case "transcription.flush_done":
                    self._in_turn = False
                    await self._close_utterance()
                case "transcription.segment" if not self._in_turn:
                    await self._close_utterance()
                case "transcription.done":
                    return await self._finish(text_field(event, "text").lstrip())

    async def _receive(self, socket: WebSocket) -> JsonObject:
        return _unless_error(await socket.receive())

    async def _extend(self, delta: str) -> None:
        if len(self._utterance) > _MAX_UTTERANCE_CHARS:
            await self._close_utterance()
            self._utterance = ""  # also if it was only white space
        self._utterance += delta if self._closed_chars or self._utterance else delta.lstrip()
        if delta.strip():
            await self._emit.buffered(PartialTranscript(self._utterance.strip()))

    async def _close_utterance(self) -> None:
        if text := self._utterance.strip():
            self._closed_chars += len(self._utterance)
            self._last_closed, self._utterance = self._utterance, ""
            await self._emit.buffered(Transcript(text, self._language))

    async def _finish(self, whole: str) -> None:
        if not self._ended:
            raise IncompleteError("The server ended the transcription before the audio did.")
        # The whole text has the last word on what is still open, if it agrees on what is not.
        closed, rest = whole[: self._closed_chars], whole[self._closed_chars :]
        if rest.strip() and closed.endswith(self._last_closed):
            self._utterance = rest
        await self._close_utterance()


class MistralSynthesizer(RemoteSynthesizer):
    def _request(self, text: str, voice: str, streaming: bool) -> tuple[str, JsonObject]:
        request = {"model": self.remote.model.id, "input": text, "voice_id": voice}
        format = "pcm" if streaming else "wav"
        return "/audio/speech", {**request, "response_format": format, "stream": streaming}

    async def _read(self, body: Body, sink: AudioSink) -> None:
        incoming = IncomingAudio(sink, _PCM if sink.streaming else None)
        if not sink.streaming:
            await incoming.feed(audio_field(json_object(await body.read_all()), "audio_data"))
        elif body.media_type == "text/event-stream":
            await _read_events(body, incoming)
        else:
            raise await body.unexpected("an event stream")
        await incoming.finish()


async def _read_events(body: Body, incoming: IncomingAudio) -> None:
    events = ServerSentEvents()
    while True:
        data = await body.read()
        for name, payload in events.feed(data) if data else events.close():
            try:
                event = _unless_error({"type": name, **json_object(payload)})
            except MalformedResponseError:
                if data:
                    raise
                break  # the body ended in the middle of this event
            if event["type"] == "speech.audio.delta":
                await incoming.feed(audio_field(event, "audio_data"))
            elif event["type"] == "speech.audio.done":
                return
        if not data:
            raise IncompleteError("The reply ended before the speech did.")


def _unless_error(event: JsonObject) -> JsonObject:
    error = event.get("error")
    if isinstance(error, dict) and isinstance(error.get("message"), dict):
        raise provider_error({**error, **error["message"]})
    if error or "error" in (event.get("type"), event.get("object")):
        raise provider_error(event)
    return event
