import email
import itertools
import json

import httpx
import pytest
import trio
from elevenlabs import ElevenLabs
from elevenlabs import types as eleven
from mistralai.client import models as mistral
from openai.types import audio as openai

from tests.speech.protocols import USAGE
from tests.speech.support import (
    KEY,
    Source,
    assert_tone,
    b64,
    checked,
    collect,
    cut,
    sound_file,
    synthesizer,
    tone,
    transcriber,
    until,
)
from tests.support.chat import says
from tests.support.servers import DROP, HANG, MemoryServer, Response, refusal, socket_server
from uaifx import (
    AuthenticationError,
    Client,
    Env,
    IncompleteError,
    InvalidRequestError,
    LanguageModel,
    MalformedResponseError,
    ModelTimeoutError,
    OverloadedError,
    QuotaError,
    RateLimitError,
    Request,
    UnsupportedError,
    model,
    service,
    speech,
)
from uaifx.speech import (
    Audio,
    AudioError,
    SentenceEnd,
    SentenceStart,
    Transcript,
    encode_wav,
    read_audio,
)

URL = MemoryServer.url
BUSY = refusal(429, {"message": "Slow down"})


def parsed(request):
    kind = request.headers["content-type"]
    if kind == "application/json":
        return json.loads(request.read())
    form = email.message_from_bytes(f"content-type: {kind}\r\n\r\n".encode() + request.read())
    return {
        part.get_param("name", header="content-disposition"): (
            (part.get_filename(), part.get_payload(decode=True))
            if part.get_filename()
            else part.get_payload()
        )
        for part in form.get_payload()
    }


class FormServer(MemoryServer):
    def __init__(self, *replies):
        super().__init__(*replies)
        self.forms = []

    async def handle_async_request(self, request):
        self.forms.append(parsed(request))
        plain = httpx.Request("POST", request.url, headers=request.headers, json={})
        return await super().handle_async_request(plain)


def as_json(body):
    return Response([json.dumps(body).encode()], headers={"content-type": "application/json"})


def as_audio(steps, kind="audio/wav"):
    return Response(steps, headers={"content-type": kind})


def event(kind, message):
    return f"event: {message['type']}\ndata: {json.dumps(checked(kind, message))}\n\n".encode()


def voxtral_deltas(data):
    return [
        event(mistral.SpeechStreamAudioDelta, {"type": "speech.audio.delta", "audio_data": b64(x)})
        for x in cut(data, 4001)
    ]


DONE = event(mistral.SpeechStreamDone, {"type": "speech.audio.done", "usage": USAGE})
TRANSCRIPTS = {
    "mistral": checked(
        mistral.TranscriptionResponse,
        {"model": "m", "text": "Hi.", "language": None, "usage": USAGE},
    ),
    "elevenlabs": checked(
        eleven.SpeechToTextChunkResponseModel,
        {"text": "Hi.", "language_code": "eng", "language_probability": 1, "words": []},
    ),
    "openai": checked(openai.Transcription, {"text": " Hi."}),
}
# Half a second of tone, in chunks that split frames.
STREAMS = {
    "mistral": Response([*voxtral_deltas(tone(floats=True).data), DONE]),
    "elevenlabs": as_audio(cut(tone().data, 4001), "audio/pcm"),
    "openai": as_audio(cut(sound_file(rate=44_100, channels=2, subtype="PCM_24"), 4001)),
}
WHOLE = STREAMS | {
    "mistral": as_json(checked(mistral.SpeechResponse, {"audio_data": b64(sound_file())}))
}
each_provider = pytest.mark.parametrize("provider", STREAMS)


def sent_by_elevenlabs(call):
    def keep(request):
        sent.append((str(request.url), parsed(request)))
        return httpx.Response(200, json=TRANSCRIPTS["elevenlabs"])

    sent = []
    with httpx.Client(transport=httpx.MockTransport(keep)) as http:
        list(call(ElevenLabs(api_key=KEY, base_url="http://127.0.0.1", httpx_client=http)))
    return sent[0]


@each_provider
async def test_transcribing_a_file(provider, tmp_path):
    (path := tmp_path / "private name.wav").write_bytes(sound_file(rate=48_000, channels=2))
    server = FormServer(BUSY, as_json(TRANSCRIPTS[provider]))
    async with transcriber(f"{provider}:m", URL, transport=server) as ears:
        transcript = await ears.transcribe(path, language="en")
    assert transcript == Transcript("Hi.", "eng" if provider == "elevenlabs" else None)
    url, form = server.received[1].url, server.forms[1]
    name, content = file = form["file"]
    assert_tone(uploaded := await read_audio(content), 0.5)
    assert (name, uploaded.format) == ("audio.wav", speech.RECOGNITION_FORMAT)
    if provider == "elevenlabs":
        options = {"model_id": "m", "language_code": "en", "tag_audio_events": False}
        theirs = sent_by_elevenlabs(lambda sdk: sdk.speech_to_text.convert(file=file, **options))
        # The SDK spells out some of the fields that are not set.
        assert (url, form) == (theirs[0], {k: v for k, v in theirs[1].items() if v != "null"})
        return
    assert url == f"{URL}/audio/transcriptions"
    assert form == {"model": "m", "language": "en", "file": file}
    if provider == "mistral":
        as_typed = {"file": {"fileName": name, "content": content}}
        checked(mistral.AudioTranscriptionRequest, form | as_typed)
    else:
        assert form.keys() <= openai.TranscriptionCreateParams.__args__[0].__annotations__.keys()


async def test_an_mp3_goes_as_it_is_and_a_local_server_gets_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server, mp3 = FormServer(as_json({"text": "Hi."})), sound_file(format="MP3")
    async with transcriber("openai-compatible:w", URL, transport=server, api_key=None) as ears:
        await ears.transcribe(mp3)
    assert server.forms == [{"model": "w", "file": ("audio.mp3", mp3)}]
    assert "authorization" not in server.received[0].headers


async def test_what_is_refused_before_anything_is_sent():
    server, source = FormServer(), Source([tone()])
    async with transcriber("openai", URL, transport=server) as ears:
        with pytest.raises(UnsupportedError, match="cannot transcribe live audio"):
            ears.transcribe_live(source)
        for bad in (b"", b"Just some text, not sound.", tone(0)):
            with pytest.raises(AudioError):
                await ears.transcribe(bad)
        with pytest.raises(AudioError, match="25 MiB"):
            await ears.transcribe(Audio(bytes(25 * 2**20), speech.RECOGNITION_FORMAT))
    async with synthesizer("openai", URL, transport=server) as voice:
        with pytest.raises(InvalidRequestError, match="nothing to say"):
            await voice.synthesize(" \n")
    assert (server.received, source.taken) == ([], 0)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (refusal(401, {"message": f"Bad key {KEY}"}, x_request_id="r1"), AuthenticationError),
        (refusal(401, {"detail": {"status": "quota_exceeded", "message": KEY}}), QuotaError),
        (as_json({"error": {"message": f"Overloaded, {KEY}"}}), OverloadedError),
        (as_json({"words": KEY}), MalformedResponseError),
        (Response([b'{"text": "H', DROP]), IncompleteError),
        (Response([HANG]), ModelTimeoutError),
    ],
)
async def test_a_failed_transcription(answer, kind, autojump_clock):
    server = FormServer(answer)
    async with transcriber("elevenlabs", URL, transport=server) as ears:
        with pytest.raises(kind) as caught:
            await ears.transcribe(tone())
        assert KEY not in f"{caught.value} {ears!r}"
    assert caught.value.request_id == answer.headers.get("x-request-id")
    assert (len(server.received), server.open) == (3 if kind.retryable else 1, 0)


@each_provider
@pytest.mark.parametrize("streaming", [False, True])
async def test_synthesis(provider, streaming):
    server = MemoryServer(BUSY, (STREAMS if streaming else WHOLE)[provider])
    async with synthesizer(f"{provider}:m", URL, transport=server) as voice:
        if streaming:
            audio = Audio.join(await collect(voice.stream("Hi.", voice="v")))
        else:
            audio = await voice.synthesize("Hi.", voice="v")
    assert_tone(audio, 0.5)
    assert audio.format == speech.SPEECH_FORMAT
    url, body = server.received[1].url, server.received[1].body
    if provider == "elevenlabs":
        method = "stream" if streaming else "convert"
        options = {"text": "Hi.", "model_id": "m", "output_format": "pcm_24000"}
        theirs = sent_by_elevenlabs(lambda sdk: getattr(sdk.text_to_speech, method)("v", **options))
        assert (url, body) == theirs
        return
    assert (url, body["input"]) == (f"{URL}/audio/speech", "Hi.")
    if provider == "mistral":
        assert checked(mistral.SpeechRequest, body)["stream"] == streaming
    else:
        checked(openai.SpeechCreateParams, body)
        assert body.keys() <= openai.SpeechCreateParams.__annotations__.keys()


@each_provider
async def test_a_drop_is_retried_only_while_the_caller_has_no_audio(provider):
    def dropped(answer):
        return Response([*answer.steps[:3], DROP], headers=answer.headers)

    server = MemoryServer(dropped(WHOLE[provider]), WHOLE[provider], dropped(STREAMS[provider]))
    chunks = []
    async with synthesizer(provider, URL, transport=server) as voice:
        assert_tone(await voice.synthesize("Hi."), 0.5)
        with pytest.raises(IncompleteError):
            await collect(voice.stream("Hi."), chunks)
    assert chunks
    assert (len(server.received), server.open) == (3, 0)


@pytest.mark.parametrize(
    ("provider", "answer", "kind"),
    [
        ("mistral", Response(STREAMS["mistral"].steps[:-1]), IncompleteError),
        ("mistral", Response([*STREAMS["mistral"].steps[:-1], DONE[:-9]]), IncompleteError),
        ("mistral", Response([DONE]), IncompleteError),
        (
            "mistral",
            Response([b'event: error\ndata: {"message":"Overloaded"}\n\n']),
            OverloadedError,
        ),
        ("mistral", Response([*voxtral_deltas(tone().data), DONE]), MalformedResponseError),
        ("mistral", as_json({"detail": "What?"}), MalformedResponseError),
        ("elevenlabs", as_audio([tone().data[:-1]], "audio/pcm"), IncompleteError),
        ("elevenlabs", as_audio([b"<title>Sign in</title>"], "text/html"), MalformedResponseError),
        ("openai", as_audio([sound_file()[:-200]]), IncompleteError),
        ("openai", as_audio([]), IncompleteError),
        ("openai", as_audio([tone().data]), MalformedResponseError),
        ("openai", as_audio([sound_file(), sound_file()]), MalformedResponseError),
        ("openai", as_json({"error": {"message": "Overloaded"}}), OverloadedError),
    ],
)
async def test_a_reply_that_is_short_or_would_be_noise(provider, answer, kind):
    async with synthesizer(provider, URL, transport=MemoryServer(answer)) as voice:
        with pytest.raises(kind):
            await collect(voice.stream("Hi."))


@pytest.mark.parametrize("provider", ["openai", "elevenlabs"])
@pytest.mark.parametrize(
    ("format", "kind"), [("MP3", "audio/mpeg"), ("FLAC", "audio/pcm"), ("WAV", "audio/pcm")]
)
async def test_a_server_that_ignores_the_format_asked_for(provider, format, kind):
    server = MemoryServer(as_audio(cut(sound_file(rate=32_000, format=format), 1001), kind))
    async with synthesizer(provider, URL, transport=server) as voice:
        assert_tone(Audio.join(await collect(voice.stream("Hi."))), 0.5, error=0.1)


async def test_a_long_text_goes_in_whole_sentences():
    server, text = MemoryServer(STREAMS["openai"]), "This is one of very many sentences. " * 150
    async with synthesizer("openai", URL, transport=server) as voice:
        audio = await voice.synthesize(text)
    passages = [request.body["input"] for request in server.received]
    assert " ".join(passages) == text.strip()
    assert all(len(passage) <= 1500 and passage.endswith(".") for passage in passages)
    assert audio.duration == 0.5 * len(passages)


@pytest.mark.parametrize("provider", ["mistral", "openai"])
async def test_the_first_sentence_is_spoken_early_and_a_later_one_is_not_retried(provider):
    server, heard, chunks, marks = MemoryServer(STREAMS[provider], BUSY), trio.Event(), [], []

    async def listen():
        async with voice.speak(Source(["It costs 3.", "50 now. And", heard, " so?"])) as events:
            async for one in events:
                (chunks if isinstance(one, Audio) else marks).append(one)
                if isinstance(one, SentenceEnd):
                    heard.set()

    async with synthesizer(provider, URL, transport=server) as voice:
        with pytest.raises(RateLimitError):
            await listen()
    first = "It costs 3.50 now. "
    assert marks == [SentenceStart(first), SentenceEnd(first), SentenceStart("And so?")]
    assert_tone(Audio.join(chunks), 0.5)
    assert [request.body["input"] for request in server.received] == [first.strip(), "And so?"]


async def test_a_slow_reader_slows_the_server_and_leaving_hangs_up():
    endless = as_audio(itertools.repeat(tone(1).data), "audio/pcm")
    async with socket_server(endless) as server, synthesizer("elevenlabs", server.url) as voice:
        async with voice.stream("Hi.") as chunks:
            await anext(chunks)
            await trio.testing.wait_all_tasks_blocked(0.05)
            assert server.bytes_sent < 20 * 2**20
        await until(lambda: server.open == 0)


async def test_sentences_share_a_connection():
    async with socket_server(STREAMS["mistral"]) as server:
        layer = speech.synthesizer("mistral", api_key=KEY, base_url=server.url)
        async with Env.empty().provide(layer) as env:
            await collect(service(env, speech.SpeechSynthesizer).speak(Source(["Yes. No! Why?"])))
        await until(lambda: server.open == 0)
    assert (len(server.received), server.connections) == (3, 1)


async def test_one_mistral_layer_is_all_three_services_on_one_key():
    hello = says("Hi")
    server = FormServer(as_json(TRANSCRIPTS["mistral"]), WHOLE["mistral"], hello)
    elsewhere = model("mistral:m", base_url="http://127.0.0.1/other")
    async with (
        Client(transport=server) as client,
        Env.empty().provide(speech.mistral(api_key=KEY, base_url=URL, client=client)) as env,
    ):
        await service(env, speech.Transcriber).transcribe(encode_wav(tone()))
        await service(env, speech.SpeechSynthesizer).synthesize("Hi.")
        writer = service(env, LanguageModel)
        await collect(writer.stream(Request(model("mistral:m"), prompt="Hi")))
        with pytest.raises(AuthenticationError, match="no key"):
            await collect(writer.stream(Request(elsewhere, prompt="Hi")))
    assert [(r.url.removeprefix(URL), r.headers["authorization"]) for r in server.received] == [
        (path, f"Bearer {KEY}")
        for path in ("/audio/transcriptions", "/audio/speech", "/chat/completions")
    ]


@pytest.mark.parametrize("layer", [speech.transcriber, speech.synthesizer])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("whisper", "one of elevenlabs, mistral"),
        ("openai-compatible", "no default model"),
        ("openai-compatible:whisper", "needs a base URL"),
    ],
)
def test_a_name_that_says_too_little(layer, name, advice):
    with pytest.raises((UnsupportedError, InvalidRequestError), match=advice):
        layer(name)


async def test_gpt_transcribe_takes_and_gives_a_list_of_languages():
    reply = checked(openai.Transcription, {"text": "Salut.", "languages": [{"code": "fr"}]})
    server = FormServer(as_json(reply))
    async with transcriber("openai", URL, transport=server) as ears:
        assert await ears.transcribe(tone(), language="fr") == Transcript("Salut.", "fr")
    [form] = server.forms
    assert form == {"model": "gpt-transcribe", "languages[]": "fr", "file": form["file"]}


@pytest.mark.parametrize("id", ["eleven_v3", "eleven_v4_turbo"])
async def test_models_without_a_socket_speak_over_http(id):
    server = FormServer(STREAMS["elevenlabs"], STREAMS["elevenlabs"])
    async with synthesizer(f"elevenlabs:{id}", URL, transport=server) as voice:
        events = await collect(voice.speak("One. Two."))
    assert server.forms == [{"text": text, "model_id": id} for text in ("One.", "Two.")]
    assert sum(e.duration for e in events if isinstance(e, Audio)) == pytest.approx(1)


async def test_endless_audio_is_refused(monkeypatch):
    monkeypatch.setattr("uaifx.speech._audio.MAX_AUDIO_BYTES", 100_000)
    server = FormServer(as_audio(itertools.repeat(tone().data), "audio/pcm"))
    async with synthesizer("elevenlabs", URL, transport=server) as voice:
        with pytest.raises(MalformedResponseError, match="is over"):
            await collect(voice.stream("Hi."))


async def test_a_gateway_in_the_environment_gets_the_speech_too(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/gateway")
    server = FormServer(as_json(TRANSCRIPTS["openai"]))
    async with transcriber("openai", None, transport=server) as ears:
        await ears.transcribe(tone())
    assert server.received[0].url == "http://127.0.0.1/gateway/audio/transcriptions"
