"""What is particular to each WebSocket protocol."""

from urllib.parse import parse_qsl, urlsplit

import pytest
import trio
from elevenlabs import types as eleven
from elevenlabs.realtime.scribe import ScribeRealtime

from tests.speech.protocols import Scribe, StreamInput, Voxtral, read_to_end, websocket_server
from tests.speech.support import (
    Source,
    assert_tone,
    checked,
    collect,
    synthesizer,
    tone,
    transcriber,
    until,
)
from uaifx import AuthenticationError, IncompleteError, ModelError, QuotaError, RateLimitError
from uaifx.speech import (
    RECOGNITION_FORMAT,
    Audio,
    AudioFormat,
    PartialTranscript,
    SentenceEnd,
    SentenceStart,
    Transcript,
)

# The clock stands still, so that no timeout on either side runs out on a busy machine.
pytestmark = pytest.mark.usefixtures("mock_clock")

voxtral, scribe, stream_input = Voxtral(), Scribe(), StreamInput()


def answering(protocol, *messages):
    """A server that hears all the input and then sends `messages`."""

    async def script(peer):
        await protocol.greet(peer)
        await read_to_end(protocol, peer)
        for message in messages:
            await peer.send(message)

    return websocket_server(protocol, script)


async def events_for(protocol, *messages):
    async with answering(protocol, *messages) as server, protocol.service(server.url) as stream:
        return await collect(stream(protocol.source()))


@pytest.mark.parametrize("protocol", [voxtral, scribe], ids=lambda one: one.provider)
async def test_live_audio_is_sent_in_the_stated_format(protocol):
    microphone = Source(tone(1, 44_100, channels=2, floats=True).chunks(0.37))
    async with answering(protocol, protocol.last()) as server, protocol.service(server.url) as live:
        assert await collect(live(microphone, language="fr")) == [Transcript("Hello", "fr")]
    sent = protocol.audio_in(server.received)
    assert_tone(Audio(sent[:32_000], RECOGNITION_FORMAT), 1)
    assert not any(sent[32_000:])


async def test_what_is_not_a_stream_of_audio_is_named():
    async with answering(voxtral) as server, voxtral.service(server.url) as live:
        with pytest.raises(TypeError, match="holds Audio values, not bytes"):
            await collect(live(Source([bytes(320)])))
        with pytest.raises(TypeError, match="takes a whole recording"):
            await collect(live(tone()))


@pytest.mark.parametrize(
    ("name", "live"),
    [
        ("mistral:voxtral-mini-latest", "voxtral-mini-transcribe-realtime-3"),
        ("mistral:voxtral-realtime-9", "voxtral-realtime-9"),
    ],
)
async def test_voxtral_session(name, live):
    async with answering(voxtral, voxtral.last()) as server, transcriber(name, server.url) as ears:
        await collect(ears.transcribe_live(voxtral.source(), language="fr"))
    assert server.requests[0].path == f"/v1/audio/transcriptions/realtime?model={live}"
    assert server.received[0]["session"]["language"] == "fr"
    assert [message["type"].partition(".")[2] for message in server.received] == [
        "update",
        "append",
        "flush",
        "end",
    ]


async def test_voxtral_ends_an_utterance_only_once_its_last_words_are_in():
    async def script(peer):
        await voxtral.greet(peer)
        for event in (voxtral.turn_start, voxtral.progress(" Hello"), voxtral.segment):
            await peer.send(event)
        await peer.send({"type": "something.new"})
        await peer.send(voxtral.turn_end)
        while (await peer.receive())["type"] != "input_audio.flush_now":
            pass
        for event in (voxtral.progress(" there."), voxtral.flushed, voxtral.progress(" Good")):
            await peer.send(event)
        ending.set()
        await read_to_end(voxtral, peer)
        await peer.send(voxtral.last("Hello there. Good day."))

    ending = trio.Event()
    async with websocket_server(voxtral, script) as server, voxtral.service(server.url) as live:
        assert await collect(live(voxtral.source(ending))) == [
            PartialTranscript("Hello"),
            PartialTranscript("Hello there."),
            Transcript("Hello there."),
            PartialTranscript("Good"),
            Transcript("Good day."),
        ]


@pytest.mark.parametrize("between", [[voxtral.segment], [voxtral.turn_end, voxtral.turn_start]])
@pytest.mark.parametrize("whole", ["Hello Bye", "", "Reworded, hello and bye"])
async def test_voxtral_gives_each_word_once(between, whole):
    deltas = [voxtral.progress("Hello"), *between, voxtral.progress(" Bye")]
    events = await events_for(voxtral, *deltas, voxtral.last(whole))
    assert [event.text for event in events if isinstance(event, Transcript)] == ["Hello", "Bye"]


async def test_scribe_url_is_the_sdks():
    async with answering(scribe, scribe.last()) as server, scribe.service(server.url) as live:
        await collect(live(scribe.source(), language="fr"))
    theirs = ScribeRealtime("", "ws://127.0.0.1")._build_websocket_url(
        "scribe_v2_realtime", "pcm_16000", "vad", language_code="fr"
    )
    assert f"ws://127.0.0.1{server.requests[0].path}" == theirs


async def test_scribe_reads_past_an_earlier_utterance_after_the_audio_ends(mock_clock):
    async def script(peer):
        await scribe.greet(peer)
        await read_to_end(scribe, peer)
        await peer.send(scribe.last("One."))
        await peer.send(scribe.progress("Tw"))
        for message in (scribe.last("Two."), scribe.last("")):
            await peer.send(message)
        await until(lambda: len(events) == 3)
        mock_clock.rate = 100  # the server stays connected, and quiet
        await peer.drain()

    events = []
    async with websocket_server(scribe, script) as server, scribe.service(server.url) as live:
        await collect(live(scribe.source()), events)
    assert events == [Transcript("One."), PartialTranscript("Tw"), Transcript("Two.")]


async def test_scribe_closing_on_an_open_utterance_is_incomplete():
    with pytest.raises(IncompleteError):
        await events_for(scribe, scribe.last("One."), scribe.progress("Tw"))


THROTTLED = checked(
    eleven.ScribeThrottledErrorPayload, {"message_type": "commit_throttled", "error": "Too soon"}
)


async def test_scribe_may_have_nothing_left_to_commit():
    assert await events_for(scribe, scribe.last(), THROTTLED) == [Transcript("Hello")]
    with pytest.raises(RateLimitError):
        await events_for(scribe, scribe.progress("Hel"), THROTTLED)


@pytest.mark.parametrize(
    ("payload", "name", "kind"),
    [
        (eleven.ScribeAuthErrorPayload, "auth_error", AuthenticationError),
        (eleven.ScribeQuotaExceededErrorPayload, "quota_exceeded", QuotaError),
        (eleven.ScribeRateLimitedErrorPayload, "rate_limited", RateLimitError),
        (eleven.ScribeErrorPayload, "error", ModelError),
    ],
)
async def test_scribe_errors_in_place_of_a_greeting(payload, name, kind):
    error, source = checked(payload, {"message_type": name, "error": "No."}), scribe.source()
    async with (
        websocket_server(scribe, lambda peer: peer.send(error)) as server,
        scribe.service(server.url) as live,
    ):
        with pytest.raises(ModelError, match=r"^No\.") as caught:
            await collect(live(source))
    assert (type(caught.value), source.taken) == (kind, 0)
    assert len(server.requests) == (3 if kind.retryable else 1)


async def test_elevenlabs_speaks_the_first_sentence_before_the_second_is_written():
    async def script(peer):
        await stream_input.greet(peer)
        while text := (await peer.receive())["text"]:
            data = tone(0.5).data
            await peer.send(stream_input.progress(f" {text[:4]}", data[:1001]))
            await peer.send(stream_input.progress(text[4:], data[1001:]))
        await peer.send(stream_input.last())

    heard, marks, chunks = trio.Event(), [], []
    deltas = Source(["Dr. Wu is", " in. Come", heard, " up!", "\n\n"])
    format = AudioFormat("pcm_s16le", 16_000)
    async with (
        websocket_server(stream_input, script) as server,
        synthesizer("elevenlabs:m", server.url) as voice,
        voice.speak(deltas, voice="a/b c", format=format) as events,
    ):
        async for event in events:
            (chunks if isinstance(event, Audio) else marks).append(event)
            if isinstance(event, SentenceEnd):
                assert_tone(Audio.join(chunks), 0.5) if event.text.strip() else None
                chunks.clear()
                heard.set()
    sentences = ["Dr. Wu is in. ", "Come up!\n", "\n"]
    assert marks == [mark(text) for text in sentences for mark in (SentenceStart, SentenceEnd)]
    assert server.received[1] == {"text": "Dr. Wu is in. ", "flush": True}
    url = urlsplit(server.requests[0].path)
    assert url.path == "/v1/text-to-speech/a%2Fb%20c/stream-input"
    assert dict(parse_qsl(url.query)) == {
        "model_id": "m",
        "output_format": "pcm_24000",
        "sync_alignment": "true",
    }


async def test_elevenlabs_without_alignment_ends_sentences_at_the_end():
    audio = {"audio": stream_input.progress("")["audio"]}
    events = await events_for(stream_input, audio, audio, stream_input.last())
    assert [type(event) for event in events] == [SentenceStart, Audio, Audio, SentenceEnd]


async def test_elevenlabs_speaks_a_whole_text():
    replies = stream_input.progress("Hi"), stream_input.last()
    async with answering(stream_input, *replies) as server, stream_input.service(server.url) as say:
        assert (await collect(say("Hi")))[-1] == SentenceEnd("Hi")


async def test_elevenlabs_finishing_without_audio_is_no_success():
    with pytest.raises(IncompleteError, match="without any audio"):
        await events_for(stream_input, stream_input.last())


async def test_elevenlabs_is_kept_awake_while_no_text_comes(mock_clock):
    async with (
        answering(stream_input) as server,
        stream_input.service(server.url) as speak,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(collect, speak(stream_input.source(trio.Event())))
        await until(lambda: len(server.received) == 2)
        mock_clock.jump(10)
        await until(lambda: len(server.received) == 3)
        nursery.cancel_scope.cancel()
    assert server.received[-1] == {"text": " "}
