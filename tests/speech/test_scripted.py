import itertools

import pytest
import trio

from tests.speech.support import Source, collect, sound_file, tone
from uaifx import IncompleteError, TextDelta, UnsupportedError
from uaifx.speech import Audio, PartialTranscript, SentenceEnd, SentenceStart, Transcript
from uaifx.testing.speech import ScriptedSynthesizer, ScriptedTranscriber


async def test_recordings():
    ears = ScriptedTranscriber("One.", IncompleteError("Cut."), live=False)
    assert await ears.transcribe(sound_file()) == Transcript("One.")
    with pytest.raises(IncompleteError):
        await ears.transcribe(tone(1))
    assert [audio.duration for audio in ears.heard] == [0.5, 1]
    with pytest.raises(UnsupportedError):
        ears.transcribe_live(Source([]))


async def test_a_number_waits_for_audio():
    ears, more = ScriptedTranscriber(0.3, "Hi there", 0.1, "Stop"), trio.Event()
    async with ears.transcribe_live(Source([*[tone(0.1)] * 3, more, tone(), tone()])) as events:
        assert [await anext(events) for _ in range(3)] == [
            PartialTranscript("Hi"),
            PartialTranscript("Hi there"),
            Transcript("Hi there"),
        ]
        await trio.testing.wait_all_tasks_blocked()
        assert len(ears.heard) == 3
        more.set()
        assert [event async for event in events][-1] == Transcript("Stop")
    assert len(ears.heard) == 5


async def test_a_failure_in_mid_sentence(autojump_clock):
    voice, events = ScriptedSynthesizer(latency=2, failures={"now": IncompleteError("Cut.")}), []
    with pytest.raises(IncompleteError):
        await collect(voice.speak(Source(["Hi there. Go now"])), events)
    assert [event for event in events if not isinstance(event, Audio)] == [
        SentenceStart("Hi there. "),
        SentenceEnd("Hi there. "),
        SentenceStart("Go now"),
    ]
    assert Audio.join(event for event in events if isinstance(event, Audio)).duration == 0.75
    assert (voice.texts, trio.current_time()) == (["Hi there.", "Go now"], 4)


async def test_a_whole_text_is_spoken_as_its_deltas_are():
    speak = ScriptedSynthesizer().speak
    assert await collect(speak("Hi there. Go")) == await collect(speak(Source("Hi there. Go")))


async def test_what_is_not_text_is_named():
    voice = ScriptedSynthesizer()
    for wrong, name in [(["Hi"], "list"), (Source([TextDelta("Hi")]), "TextDelta")]:
        with pytest.raises(TypeError, match=f"async iterable of str, not {name}"):
            await collect(voice.speak(wrong))
    with pytest.raises(TypeError, match=r"speak\(\) takes a stream"):
        voice.stream(Source(["Hi"]))


async def test_a_slow_reader_slows_the_text():
    deltas = Source(itertools.repeat("Word. "))
    async with ScriptedSynthesizer().speak(deltas) as events:
        await anext(events)
        await trio.testing.wait_all_tasks_blocked()
        assert deltas.taken < 20
