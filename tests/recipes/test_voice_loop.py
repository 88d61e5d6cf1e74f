"""The voice loop on the mock clock, and its named stacks against loopback servers."""

import json
import math
import sys
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio

pytest.importorskip("numpy")
pytest.importorskip("soundfile")
pytest.importorskip("soxr")
pytest.importorskip("websockets")

from docs.recipes import voice_loop
from docs.recipes.voice_loop import Tape, VoiceLoop, in_real_time
from tests.providers.judges import gemini, mistral
from tests.speech.protocols import Scribe, StreamInput, Voxtral, read_to_end, websocket_server
from tests.speech.support import assert_tone, sound_file, tone
from tests.speech.test_http import STREAMS
from tests.support.chat import DONE, call_delta, calls, delta, event, says
from tests.support.runs import results
from tests.support.servers import DROP, HANG, MemoryServer, refusal, socket_server
from uaifx import Client, IncompleteError, Request, ServerError, Toolkit, model, speech, tool, user
from uaifx.speech import RECOGNITION_FORMAT, Audio, SpeechSynthesizer, Transcriber, read_audio
from uaifx.testing.speech import ScriptedSynthesizer, ScriptedTranscriber

STORY = says("One is first. ", "Two is next. ", "Three is last.")  # three seconds a sentence


def silence(seconds):
    return Audio(bytes(2 * round(16_000 * seconds)), RECOGNITION_FORMAT)


def booking(seconds):
    return [delta(content="I will book."), *calls(("1", "book", {"seconds": seconds}))]


@tool
async def book(seconds: float) -> str:
    await trio.sleep(seconds)
    return "booked"


class Talk:
    """A conversation in which each word takes a second to say."""

    def __init__(self, script, *replies, live=True, audio=None, **voice):
        self.server, self.tape = MemoryServer(*replies), Tape()
        self.ears = ScriptedTranscriber(*script, live=live)
        self.voice = ScriptedSynthesizer(seconds_per_word=1, **voice)
        self.audio = audio or silence(sum(x for x in script if isinstance(x, int | float)))
        self.loop = VoiceLoop(self.server.request(messages=[]), Toolkit.make(book), self.tape)

    async def run(self):
        start = trio.current_time()
        try:
            async with Client(transport=self.server, retry=None) as client:
                env = client.env.bind(Transcriber).to(self.ears)
                env = env.bind(SpeechSynthesizer).to(self.voice)
                microphone = in_real_time(self.audio)
                try:
                    await self.loop.run(env, microphone)
                finally:
                    await microphone.aclose()
        finally:
            self.seconds = trio.current_time() - start
            assert self.server.open == 0
        return self

    @property
    def texts(self):
        return [message.text for message in self.loop.history if message.role != "tool"]

    @property
    def played(self):
        return sum(chunk.duration for chunk in self.tape.chunks)


async def test_the_first_sentence_is_spoken_while_the_model_writes(autojump_clock):
    talk = await Talk(["Go"], [delta(content="One is first. T"), 20, *says("wo.")]).run()
    assert talk.texts == ["Go", "One is first. Two."]
    assert (talk.played, talk.seconds) == pytest.approx((4, 21))


async def test_a_sentence_does_not_wait_for_the_call_after_it(autojump_clock):
    slow = [delta(content="I will book."), call_delta("1", "book", {"seconds": 0}), 20]
    talk = await Talk(["Go"], [*slow, delta("tool_calls"), DONE], says("Done.")).run()
    assert talk.texts == ["Go", "I will book.", "Done."]
    assert (talk.played, talk.seconds) == pytest.approx((4, 21))


@pytest.mark.parametrize(
    "words", ["And?", "Where is the bus stop?", "Stopwatch on", "Stop-loss?", "Can't stop"]
)
async def test_a_follow_up_waits_its_turn(autojump_clock, words):
    talk = await Talk(["Go", 1, words], STORY, says("Yes.")).run()
    assert talk.texts == ["Go", "One is first. Two is next. Three is last.", words, "Yes."]
    assert talk.server.received[1].time == pytest.approx(9)


@pytest.mark.parametrize(
    "words",
    [
        "Stop.",
        "stop",
        "OK, stop it, please!",
        "Stop, stop",
        "Um, stop.",
        "Sorry, could you stop?",
        "Stop, that's enough, thank you.",
    ],
)
async def test_a_stop_word_ends_the_audio_the_model_and_the_follow_ups(autojump_clock, words):
    script = ["Go", 1, "Then this", 3.5, words, 1, "Again"]
    talk = await Talk(script, [*STORY[:3], HANG], says("Yes.")).run()
    assert talk.texts == ["Go", "One is first.", "Again", "Yes."]
    assert talk.played == pytest.approx(4.4 + 1)
    sent = talk.server.received[1].body["messages"]
    assert [message["content"] for message in sent] == talk.texts[:3]


async def test_words_after_a_stop_word_are_the_next_question(autojump_clock):
    talk = await Talk(["Go", 1, "Stop, what about Rome?"], STORY, says("Yes.")).run()
    assert talk.texts == ["Go", "Stop, what about Rome?", "Yes."]


@pytest.mark.parametrize(("partial", "kept"), [("Stop.", []), ("Stop", ["Yes it is."])])
async def test_a_partial_transcript_stops_it_only_with_a_whole_word(autojump_clock, partial, kept):
    async def events():
        yield speech.Transcript("Go")
        await trio.sleep(1)
        yield speech.PartialTranscript(partial)

    @asynccontextmanager
    async def transcribe_live(audio, language):
        yield events()

    talk = Talk([], says("Yes it is."))
    talk.ears = SimpleNamespace(transcribe_live=transcribe_live)
    assert (await talk.run()).texts == ["Go", *kept]


async def test_too_many_follow_ups_do_not_hold_up_a_stop_word(autojump_clock, capsys):
    talk = await Talk(["Go", 1, *["More"] * 10, 3, "Stop"], STORY).run()
    assert talk.texts == ["Go", "One is first."]
    assert capsys.readouterr().out.count("dropped: too many") == 2


@pytest.mark.parametrize(
    ("takes", "stop_at", "texts", "result"),
    [
        (60, 1, [""], "interrupted"),
        (60, 4, ["I will book."], "interrupted"),
        (0, 1, [""], "booked"),
        (0, 7, ["I will book.", "One is first."], "booked"),
    ],
)
async def test_calls_stay_true_whatever_was_heard(autojump_clock, takes, stop_at, texts, result):
    talk = await Talk(["Go", stop_at, "Stop"], booking(takes), STORY).run()
    assert talk.texts == ["Go", *texts]
    assert results(talk.loop.history) == {"1": result}
    assert talk.seconds == pytest.approx(stop_at)
    messages = [*talk.loop.history, user("Well?")]
    for judge, name in [(gemini, "gemini:gemini-3-flash-preview"), (mistral, "mistral:m")]:
        prepared = Client().prepare(Request(model(name), messages=messages))
        judge.judge(prepared.target, prepared.url)


async def test_cancelling_at_any_time_keeps_just_what_was_heard(autojump_clock):
    sentences = ["I will book.", "One is first.", "Two is next.", "Three is last."]
    for seconds in range(14):
        talk = Talk(["Go"], booking(4), [STORY[0], 1, *STORY[1:]])
        with trio.move_on_after(seconds + 0.5):
            await talk.run()
        heard = sentences[: math.floor(talk.played / 3 + 1e-6)]
        assert " ".join(talk.texts[1:]).strip() == " ".join(heard)
        assert results(talk.loop.history) == {"1": "booked" if seconds >= 4 else "interrupted"}
    assert heard == sentences


async def test_a_failure_leaves_as_itself_with_what_was_heard(autojump_clock):
    cut = Talk(["Go"], [*STORY[:2], 4, DROP])
    with pytest.raises(IncompleteError):
        await cut.run()
    mute = Talk(["Go"], STORY, failures={"next.": ServerError("No voice.")})
    deaf = Talk(["Go", 4, ServerError("No ears.")], STORY)
    for talk in (mute, deaf):
        with pytest.raises(ServerError):
            await talk.run()
    assert cut.texts == mute.texts == deaf.texts == ["Go", "One is first."]


async def test_without_a_live_form_the_audio_is_cut_at_pauses(autojump_clock):
    word = tone(0.5, 16_000)
    audio = Audio.join([silence(2), word, silence(0.4), word, silence(4), word])
    talk = await Talk(["Go", "Stop"], STORY, live=False, audio=audio).run()
    assert [one.duration for one in talk.ears.heard] == pytest.approx([2.6, 0.8], abs=0.11)
    assert talk.texts == ["Go", "One is first."]


async def test_endless_noise_is_cut_too(autojump_clock):
    talk = await Talk(["", "..."], live=False, audio=tone(31, 16_000)).run()
    assert [one.duration for one in talk.ears.heard] == pytest.approx([30, 1], abs=0.11)
    assert talk.texts == []


async def test_what_is_printed_stays_text(autojump_clock, capsys):
    await Talk(["Hi\x1bc"], [delta(content="A\x1bc"), delta("length"), DONE]).run()
    assert capsys.readouterr().out == "you: Hi\\x1bc\nagent: A\\x1bc\nno whole answer: truncated\n"


@pytest.fixture
def files(tmp_path, monkeypatch):
    for provider in ("MISTRAL", "ELEVENLABS", "GEMINI"):
        monkeypatch.setenv(f"{provider}_API_KEY", f"key-of-{provider}")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.wav").write_bytes(sound_file(0.1, 44_100, channels=2))
    return ["--input", "in.wav", "--output", "out.wav"]


def hearing(protocol, text="What time is it?"):
    async def script(peer):
        await protocol.greet(peer)
        await read_to_end(protocol, peer)
        await peer.send(protocol.last(text))

    return websocket_server(protocol, script)


def at(ears, brain, voice):
    return ["--transcriber-url", ears.url, "--base-url", brain.url, "--synthesizer-url", voice.url]


async def test_on_mistral_alone(files, monkeypatch):
    for other in ("ELEVENLABS", "GEMINI"):
        monkeypatch.delenv(f"{other}_API_KEY")
    replies = calls(("abcdefghi", "local_time", {})), says("Late."), STREAMS["mistral"]
    async with hearing(Voxtral()) as ears, socket_server(*replies) as http:
        await voice_loop.main(["--provider=mistral", *files, *at(ears, http, http)])
    _, second, spoken = http.received
    mistral.judge(second.body, second.url)
    assert [one["role"] for one in second.body["messages"]][-2:] == ["assistant", "tool"]
    assert (spoken.url, spoken.body["input"]) == ("/v1/audio/speech", "Late.")
    requests = [*ears.requests, *http.received]
    assert {one.headers["authorization"] for one in requests} == {"Bearer key-of-MISTRAL"}
    assert_tone(await read_audio("out.wav"), 0.5)


async def test_on_elevenlabs_with_gemini(files, capsys):
    def turn(*parts):
        content = {"role": "model", "parts": parts}
        return [event({"candidates": [{"content": content, "finishReason": "STOP"}]})]

    async def speak(peer):
        await protocol.greet(peer)
        while text := (await peer.receive())["text"]:
            await peer.send(protocol.progress(text, tone(0.1).data))
        await peer.send(protocol.last())

    protocol = StreamInput()
    call = {"functionCall": {"name": "local_time", "args": {}}, "thoughtSignature": "c2ln"}
    async with (
        hearing(Scribe()) as ears,
        socket_server(turn({"text": "One moment."}, call), turn({"text": "Late."})) as brain,
        websocket_server(protocol, speak) as voice,
    ):
        await voice_loop.main([*files, *at(ears, brain, voice)])
    assert capsys.readouterr().out == "you: What time is it?\nagent: One moment.\nagent: Late.\n"
    second = brain.received[1]
    gemini.judge(second.body, second.url)
    assert "functionResponse" in json.dumps(second.body["contents"][-1])
    assert second.headers["x-goog-api-key"] == "key-of-GEMINI"
    assert voice.requests[0].headers["xi-api-key"] == "key-of-ELEVENLABS"
    assert_tone(await read_audio("out.wav"), 0.2)


@pytest.mark.parametrize(("heard", "cause"), [("Hi", "Refused"), ("", "Nothing in in.wav")])
async def test_no_answer_is_a_failure_that_keeps_the_old_file(files, heard, cause):
    await trio.Path("out.wav").write_text("old")
    async with (
        hearing(Voxtral(), heard) as ears,
        socket_server(refusal(400, {"message": "Refused"})) as http,
    ):
        with pytest.raises(SystemExit, match=cause):
            await voice_loop.main(["--provider=mistral", *files, *at(ears, http, http)])
    assert await trio.Path("out.wav").read_text() == "old"


class Device:
    """Stands in for both of sounddevice's raw streams."""

    samplerate, latency, stopped, closed = 48_000.0, 0.01, True, False

    def __init__(self):
        self.written = b""

    def __enter__(self):
        return self

    def start(self):
        self.stopped = False

    def abort(self):
        self.stopped = True

    def close(self, *_):
        self.closed = True

    __exit__ = close

    def read(self, frames):
        time.sleep(0.005)
        return memoryview(bytes(2 * frames)), False

    def write(self, data):
        assert not self.stopped
        self.written += data


async def test_devices_play_at_their_own_rate_and_are_closed(files, monkeypatch):
    async def script(peer):
        await protocol.greet(peer)
        await peer.send(protocol.last())
        while not (speaker.written and speaker.stopped):
            await peer.receive()
        await peer.send({"message_type": "auth_error", "error": "Enough."})
        await peer.drain()

    protocol, microphone, speaker = Scribe(), Device(), Device()
    module = SimpleNamespace(
        RawInputStream=lambda **_: microphone, RawOutputStream=lambda **_: speaker
    )
    monkeypatch.setitem(sys.modules, "sounddevice", module)
    stack = ["--model", "openai-compatible:m", "--synthesizer", "openai-compatible:v"]
    async with (
        websocket_server(protocol, script) as ears,
        socket_server(says("Hello."), STREAMS["openai"]) as http,
    ):
        with pytest.raises(SystemExit, match="Enough"):
            await voice_loop.main([*stack, *at(ears, http, http)])
    assert_tone(Audio(speaker.written, speech.AudioFormat("pcm_s16le", 48_000)), 0.5)
    assert microphone.closed
    assert speaker.closed


async def test_a_microphone_that_nobody_reads_fills_no_memory(capsys):
    queue, unread = trio.open_memory_channel(2)
    with trio.CancelScope() as scope:
        reads = iter(range(6))

        def read(frames):
            if next(reads) == 5:
                trio.from_thread.run_sync(scope.cancel)
            return bytes(2 * frames), False

        await voice_loop.record(SimpleNamespace(samplerate=16_000, read=read), queue)
    assert unread.statistics().current_buffer_used == 2
    assert capsys.readouterr().out.count("dropped") == 1


async def test_without_sounddevice(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(SystemExit, match="Install sounddevice"):
        await voice_loop.main([])
