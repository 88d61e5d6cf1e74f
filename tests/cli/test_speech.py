"""`uaifx transcribe` and `uaifx speak`."""

import os

import pytest
import trio

pytest.importorskip("numpy")
pytest.importorskip("soundfile")
pytest.importorskip("soxr")
pytest.importorskip("websockets")

from tests.cli.harness import uaifx
from tests.speech.support import assert_tone, sound_file
from tests.speech.test_http import as_audio, as_json
from tests.support.servers import DROP, refusal, socket_server
from uaifx.encoding import RECORDS_VERSION
from uaifx.speech import read_audio

WAV = sound_file(rate=44_100, channels=2)
MP3 = sound_file(rate=44_100, channels=2, format="MP3")


def at(server):
    return ["--model", "openai-compatible:m", "--base-url", server.url]


async def transcribe(content, *options, text="Hi."):
    """The result, and the forms that the server got."""
    if content is not None:
        await trio.Path("in").write_bytes(content)
    forms = []
    async with socket_server(as_json({"text": text})) as server:
        reply_to = server._reply_to

        def keep(url, headers, body):
            forms.append(body)
            return reply_to(url, headers, "{}")

        server._reply_to = keep
        return await uaifx("transcribe", "in", *at(server), *options), forms


async def test_a_wav_file_gives_a_transcript_that_stays_text():
    result, [form] = await transcribe(WAV, text="Hi\x1bc")
    assert (result.status, result.out, result.err) == (0, "Hi\\x1bc\n", "")
    assert_tone(await read_audio(form[form.index(b"RIFF") :].rpartition(b"\r\n--")[0]), 0.5)


async def test_an_mp3_file_with_a_language_as_json():
    result, [form] = await transcribe(MP3, "--json", "--language", "fr")
    assert result.lines == [
        {"type": "transcript", "text": "Hi.", "language": None, "version": RECORDS_VERSION}
    ]
    assert MP3 in form
    assert b'name="language"\r\n\r\nfr' in form


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (WAV[:999], "cut short"),
        (b"Just text. " * 99, "damaged"),
        (b"ID3\x03\0\0\0\0\0\0" + b"Just text. " * 999, "damaged"),
        (MP3[:200], "cut short"),
    ],
    ids=["missing", "empty", "cut-wav", "text", "false-mp3", "cut-mp3"],
)
async def test_an_unusable_file_is_one_line_and_is_not_sent(content, cause):
    result, forms = await transcribe(content)
    assert result.error.startswith("uaifx: Cannot read 'in'.")
    assert cause in result.error
    assert (result.status, forms) == (2, [])


async def test_speak_replaces_the_file():
    await trio.Path("out.wav").write_text("old")
    async with socket_server(as_audio([WAV])) as server:
        options = ["-o", "out.wav", "--voice", "v", "--json", *at(server)]
        result = await uaifx("speak", "-", *options, stdin=b"\xef\xbb\xbfHello.\r\n")
    assert result.lines == [
        {"type": "speech", "file": "out.wav", "seconds": 0.5, "version": RECORDS_VERSION}
    ]
    assert (server.received[0].body["input"], server.received[0].body["voice"]) == ("Hello.", "v")
    assert_tone(await read_audio("out.wav"), 0.5)


async def test_a_failure_half_way_leaves_the_old_file_and_no_other():
    await trio.Path("out.wav").write_text("old")
    async with socket_server(as_audio([WAV]), refusal(400, {"message": "No more"})) as server:
        result = await uaifx("speak", "A sentence. " * 200, "-o", "out.wav", *at(server))
    assert "No more" in result.error
    assert await trio.Path("out.wav").read_text() == "old"
    assert [name for name in os.listdir() if name.endswith(".wav")] == ["out.wav"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Hi", "-o", "out.mp3"], "ends in .wav"),
        (["Hi", "-o", "missing/out.wav"], "Cannot write missing/out.wav"),
        (["...", "-o", "out.wav"], "no letter or digit"),
        (["Hi", "-o", "out.wav", "--model", "piper"], "no speech provider"),
        (["Hi", "-o", "out.wav", "--model", "openai-compatible"], "no default model"),
        (["Hi", "-o", "out.wav", "--model", "elevenlabs"], "set ELEVENLABS_API_KEY."),
    ],
)
async def test_a_mistake_is_found_before_anything_is_sent(words, cause):
    async with socket_server([DROP]) as server:
        result = await uaifx("speak", *at(server), *words)
    assert cause in result.error
    assert (result.status, server.received) == (2, [])
