"""A loopback WebSocket server, and each vendor's side of its protocol, in the vendor's types.

These points rest on other sources than the SDKs. Mistral's streamed samples are at 24 kHz.
ElevenLabs takes `sync_alignment`, stays connected when sent a space, and refuses a commit of less
than 0.3 s.
"""

import base64
import functools
import json
import logging
import socket
from contextlib import asynccontextmanager, suppress

import trio
from elevenlabs import types as eleven
from mistralai.client import models as mistral
from websockets.exceptions import ConnectionClosed
from websockets.trio.server import serve

from tests.speech.support import Source, b64, checked, synthesizer, tone, transcriber
from uaifx.effect import open_plain_nursery
from uaifx.speech import PartialTranscript, SentenceStart

USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


class Peer:
    """The server's end of one connection."""

    def __init__(self, server, connection):
        self._server, self._connection = server, connection
        self.close = connection.aclose

    async def send(self, message):
        await self._connection.send(message if isinstance(message, str) else json.dumps(message))
        self._server.sent += 1

    async def receive(self):
        message = await self._connection.recv()
        assert isinstance(message, str)
        self._server.received.append(self._server.protocol.judge(json.loads(message)))
        return self._server.received[-1]

    async def drain(self):
        while True:
            await self.receive()

    async def drop(self):
        await trio.aclose_forcefully(self._connection.stream)


class Server:
    def __init__(self, protocol):
        self.protocol = protocol
        self.requests, self.received = [], []
        self.sent = self.open = 0


@asynccontextmanager
async def websocket_server(protocol, script, *, refusals=(), tls=None):
    """Refuses a handshake for each `(status, body)`, and then runs `script(peer)` for each."""
    server, refusals = Server(protocol), list(refusals)

    def admit(connection, request):
        server.requests.append(request)
        return connection.respond(*refusals.pop(0)) if refusals else None

    async def handle(connection):
        server.open += 1
        try:
            with suppress(ConnectionClosed):
                await script(Peer(server, connection))
        except Exception as error:  # websockets would only log it
            failures.append(error)
        finally:
            server.open -= 1

    failures = []
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):  # so that backpressure shows early
        listeners[0].socket.setsockopt(socket.SOL_SOCKET, option, 2**16)
    server.port = listeners[0].socket.getsockname()[1]
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}/v1"
    quiet = logging.Logger("server", logging.CRITICAL)
    options = {"process_request": admit, "ssl": tls, "logger": quiet, "close_timeout": 0.2}
    async with open_plain_nursery() as nursery:
        await nursery.start(functools.partial(serve, handle, listeners=listeners, **options))
        yield server
        nursery.cancel_scope.cancel()
    assert failures == []


class _Transcription:
    item = tone(0.1, 16_000)
    first_event = PartialTranscript

    @asynccontextmanager
    async def service(self, url, **settings):
        async with transcriber(self.provider, url, **settings) as made:
            yield made.transcribe_live

    def source(self, *rest):
        return Source([self.item, *rest])


class Voxtral(_Transcription):
    provider = "mistral"
    credential = "authorization"
    types = {  # noqa: RUF012
        "session.update": mistral.RealtimeTranscriptionSessionUpdateMessage,
        "input_audio.append": mistral.RealtimeTranscriptionInputAudioAppend,
        "input_audio.flush": mistral.RealtimeTranscriptionInputAudioFlush,
        "input_audio.flush_now": mistral.RealtimeTranscriptionInputAudioFlushNow,
        "input_audio.end": mistral.RealtimeTranscriptionInputAudioEnd,
    }
    turn_start = checked(mistral.TurnDetectionStartEvent, {"type": "turn.start", "time_s": 0})
    turn_end = checked(
        mistral.TurnDetectionEndEvent, {"type": "turn.end", "time_s": 1, "end_reason": "threshold"}
    )
    flushed = checked(mistral.TranscriptionStreamFlushDone, {"type": "transcription.flush_done"})
    segment = checked(
        mistral.TranscriptionStreamSegmentDelta,
        {"type": "transcription.segment", "text": "Hello", "start": None, "end": None},
    )

    def judge(self, message):
        return checked(self.types[message["type"]], message)

    async def greet(self, peer):
        format = {"encoding": "pcm_s16le", "sample_rate": 16000}
        session = {"request_id": "r", "model": "m", "audio_format": format}
        created = {"type": "session.created", "session": session}
        await peer.send(checked(mistral.RealtimeTranscriptionSessionCreated, created))
        assert (await peer.receive())["session"]["audio_format"] == format

    def progress(self, text):
        delta = {"type": "transcription.text.delta", "text": text}
        return checked(mistral.TranscriptionStreamTextDelta, delta)

    def error(self, text):
        error = {"message": {"detail": f"Overloaded: {text}"}, "code": 3051}
        return checked(mistral.RealtimeTranscriptionError, {"type": "error", "error": error})

    def last(self, text="Hello"):
        done = {"type": "transcription.done", "model": "m", "language": None, "usage": USAGE}
        return checked(mistral.TranscriptionStreamDone, {**done, "text": text})

    def is_end(self, message):
        return message["type"] == "input_audio.end"

    def audio_in(self, messages):
        return b"".join(base64.b64decode(message.get("audio", "")) for message in messages)


class Scribe(_Transcription):
    provider = "elevenlabs"
    credential = "xi-api-key"

    def judge(self, message):
        assert message["sample_rate"] == 16_000
        return checked(eleven.InputAudioChunkPayload, message)

    async def greet(self, peer):
        started = {"message_type": "session_started", "session_id": "s", "config": {}}
        await peer.send(checked(eleven.SessionStartedPayload, started))

    def progress(self, text):
        partial = {"message_type": "partial_transcript", "text": text}
        return checked(eleven.PartialTranscriptPayload, partial)

    def error(self, text):
        error = {"message_type": "resource_exhausted", "error": text}
        return checked(eleven.ScribeResourceExhaustedErrorPayload, error)

    def last(self, text="Hello"):
        committed = {"message_type": "committed_transcript", "text": text}
        return checked(eleven.CommittedTranscriptPayload, committed)

    def is_end(self, message):
        return message["commit"]

    def audio_in(self, messages):
        return b"".join(base64.b64decode(message["audio_base_64"]) for message in messages)


class StreamInput:
    provider = "elevenlabs"
    credential = "xi-api-key"
    item = "This is a sentence that goes on for quite a few words. "
    first_event = SentenceStart
    _sound = tone(0.01).data

    @asynccontextmanager
    async def service(self, url, **settings):
        async with synthesizer(self.provider, url, **settings) as made:
            yield made.speak

    def source(self, *rest):
        return Source([self.item, *rest])

    def judge(self, message):
        kinds = {" ": eleven.InitializeConnection, "": eleven.CloseConnection}
        assert message["text"][-1:] in kinds
        return checked(kinds.get(message["text"], eleven.SendText), message)

    async def greet(self, peer):
        assert await peer.receive() == {"text": " "}

    def progress(self, text, data=_sound):
        times = [0] * len(text)
        alignment = {"chars": list(text), "charStartTimesMs": times, "charDurationsMs": times}
        return checked(eleven.AudioOutput, {"audio": b64(data), "alignment": alignment})

    def error(self, text):
        # The SDK has no type for it, but takes any message with a `message` for an error.
        return {"error": "system_busy", "message": f"Overloaded: {text}", "code": 1008}

    def last(self):
        return checked(eleven.FinalOutput, {"isFinal": True})

    def is_end(self, message):
        return message["text"] == ""


async def read_to_end(protocol, peer):
    while not protocol.is_end(await peer.receive()):
        pass
