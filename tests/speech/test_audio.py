import struct
import subprocess
import sys
import wave

import pytest
import soundfile

from tests.speech.support import assert_tone, cut, sound_file, tone, transcriber
from tests.support.servers import MemoryServer
from uaifx.speech import (
    MAX_AUDIO_BYTES,
    RECOGNITION_FORMAT,
    SPEECH_FORMAT,
    Audio,
    AudioConverter,
    AudioDecoder,
    AudioError,
    AudioFormat,
    convert_audio,
    encode_wav,
    read_audio,
    write_wav,
)

WAV = encode_wav(tone())
ID3 = b"ID3\3\0\0\0\0\1\0" + b"TIT2\0\0\0\3\0\0\0Hi".ljust(128, b"\0")


def stating(size):
    """As a writer to a pipe leaves it."""
    return WAV[:4] + struct.pack("<I", size) + WAV[8:40] + struct.pack("<I", size) + WAV[44:]


def decoded(data, size, format=None):
    decoder = AudioDecoder(format)
    return Audio.join(filter(None, [*map(decoder.feed, cut(data, size)), decoder.close()]))


@pytest.mark.parametrize("format", ["WAV", "WAVEX"])
@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (96_000, 6)])
async def test_wav_files(format, subtype, rate, channels):
    file = sound_file(0.1, rate, channels, format, subtype)
    audio = await read_audio(file)
    assert (audio.format.sample_rate, audio.format.channels) == (rate, channels)
    assert decoded(file, 1001) == await read_audio(encode_wav(audio)) == audio
    assert_tone(await convert_audio(audio, RECOGNITION_FORMAT), 0.1)


@pytest.mark.parametrize("format", ["MP3", "FLAC", "OGG", "AIFF", "RF64"])
async def test_other_files_whatever_their_name(format, tmp_path):
    (path := tmp_path / "sound.wav").write_bytes(sound_file(2.5, 44_100, 2, format))
    assert (await read_audio(path)).format == AudioFormat("pcm_s16le", 44_100, 2)
    assert_tone(await read_audio(str(path), RECOGNITION_FORMAT), 2.5, error=0.1)


async def test_an_mp3_is_read_to_its_end_or_refused():
    file = sound_file(5, 44_100, 2, "MP3")
    assert (await read_audio(file + b"APETAGEX" + bytes(10_000))).duration == 5
    without_length = file[file.index(b"\xff\xfb", 200) :]
    tagged = ID3 + file + b"TAG" + bytes(125)
    for unstated in (without_length, file + file, 2 * (ID3 + file), 2 * tagged):
        with pytest.raises(AudioError, match="true length"):
            await read_audio(unstated)


@pytest.mark.parametrize("padding", [0, 700])
async def test_an_mp3_with_tags(padding):
    file = sound_file(1, 44_100, 2, "MP3")
    tagged = ID3 + bytes(padding) + file + b"TAG" + bytes(125)
    assert await read_audio(tagged) == await read_audio(file)


@pytest.mark.parametrize("tail", [b"\1\2\3", bytes(9000), b"LIST" + b"\1" * 9000], ids=len)
async def test_what_follows_a_wav_file_is_not_sound(tail):
    assert await read_audio(WAV + tail) == tone()


@pytest.mark.parametrize(
    ("format", "subtype", "rate"),
    [
        *((format, None, 48_000) for format in ("AIFF", "OGG", "FLAC", "RF64", "W64", "AU")),
        *(("MP3", None, rate) for rate in (44_100, 24_000, 8000)),
        ("OGG", "OPUS", 48_000),
    ],
)
async def test_a_cut_file_is_neither_read_nor_uploaded(format, subtype, rate):
    file, server = sound_file(3, rate, 1, format, subtype), MemoryServer()
    assert (await read_audio(file)).duration == 3
    sizes = [len(file) // 2, len(file) - 2]
    if start := {"OGG": b"OggS", "FLAC": b"\xff\xf8", "MP3": file[:2]}.get(format):
        sizes.append(file.index(start, len(file) // 2))  # between two pages or frames
    async with transcriber("openai:m", server.url, transport=server) as ears:
        for size in sizes:
            for use in (read_audio, ears.transcribe):
                with pytest.raises(AudioError, match=r"cut short|damaged"):
                    await use(ID3 + file[:size] if format == "MP3" else file[:size])
    assert not server.received


async def test_two_ogg_files_in_a_row_are_not_read_as_the_first():
    with pytest.raises(AudioError, match="several Ogg files"):
        await read_audio(2 * sound_file(format="OGG"))


async def test_a_compressed_wav():
    audio = await read_audio(sound_file(subtype="MS_ADPCM"))
    assert_tone(next(audio.chunks(0.5)), 0.5)


@pytest.mark.parametrize(
    "file",
    [
        *map(stating, (0, 0xFFFFFFFF, 0x7FFFF000)),
        WAV + b"LIST\4\0\0\0INFO",
        WAV + ID3,
        WAV[:36] + b"note\3\0\0\0abc\0" + WAV[36:],
    ],
    ids=["zero", "all ones", "sox", "metadata after", "tag after", "odd chunk before"],
)
async def test_headers_as_programs_write_them(file):
    assert await read_audio(file) == decoded(file, 7) == tone()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "It is empty"),
        (b"These are notes, not sound.", "not WAV, MP3"),
        (tone().data, "not WAV, MP3"),
        (WAV[:30], "cut short"),
        (WAV[:-100], "cut short"),
        (stating(4096), "more audio than"),
        (WAV + WAV, "more audio than"),
        (WAV[:32] + struct.pack("<HH", 4, 24) + WAV[36:], "24-bit samples in 4 bytes"),
        (WAV[:12] + bytes(10_000), "header is damaged"),
        (WAV[:24] + bytes(4) + WAV[28:], "sample rate"),
        (encode_wav(tone(0)), "no sound"),
        (MAX_AUDIO_BYTES + 1, "over 256 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_unusable_files(content, cause, tmp_path):
    path = tmp_path / "bad.wav"
    if isinstance(content, int):
        with path.open("wb") as file:
            file.truncate(content)
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(AudioError, match=rf"Cannot read '.*bad\.wav'\. .*{cause}"):
        await read_audio(path)


async def test_a_small_file_that_decodes_to_too_much(monkeypatch):
    file = sound_file(10, format="FLAC")
    monkeypatch.setattr("uaifx.speech._audio.MAX_AUDIO_BYTES", len(file))
    with pytest.raises(AudioError, match="decoded audio is over"):
        await read_audio(file)


async def test_others_read_what_is_written(tmp_path):
    await write_wav(path := tmp_path / "out.wav", tone(channels=2))
    with wave.open(str(path)) as file:
        assert file.getparams()[:3] == (2, 2, 24_000)
        assert file.readframes(10**6) == tone(channels=2).data
    await write_wav(path, tone(floats=True))
    assert soundfile.read(path, dtype="float32")[0].tobytes() == tone(floats=True).data


async def test_writing_keeps_a_link_and_a_mode(tmp_path):
    (target := tmp_path / "private.wav").touch(0o600)
    (link := tmp_path / "link.wav").symlink_to(target)
    await write_wav(link, tone())
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (WAV, 0o600)


async def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    (path := tmp_path / "out.wav").write_bytes(b"old")
    with pytest.raises(OSError, match=r"No space.*out\.wav"):
        await write_wav(path, tone())
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Audio(b"abc", SPEECH_FORMAT), "not whole frames"),
        (lambda: Audio(WAV, SPEECH_FORMAT), "a WAV file"),
        (lambda: AudioFormat("mp3", 24_000), "encoding"),
        (lambda: Audio.join([tone(), tone(rate=16_000)]), "one format"),
        (lambda: decoded(sound_file(format="OGG"), 5, SPEECH_FORMAT), "neither plain WAV nor raw"),
        (lambda: decoded(WAV[:-1], 999), "cut short"),
    ],
)
def test_a_mismatch_is_refused(make, cause):
    with pytest.raises(AudioError, match=cause):
        make()


def test_frames_split_across_chunks():
    audio = tone(0.01, channels=2, floats=True)
    assert decoded(audio.data, 3, audio.format) == audio
    assert decoded(audio.data[:8], 3, audio.format).data == audio.data[:8]
    assert decoded(WAV, 5, audio.format) == tone()


def test_a_stream_is_converted_without_seams_even_if_its_format_changes():
    converter = AudioConverter(AudioFormat("pcm_s16le", 16_000, 2))
    chunks = [*tone(0.5, 44_100).chunks(0.013), *tone(0.5, 16_000, 2).chunks(0.1)]
    first, second = Audio.join([*map(converter.feed, chunks), converter.flush()]).chunks(0.5)
    assert_tone(first, 0.5)
    assert_tone(second, 0.5)


async def test_loud_floats_clip_and_do_not_wrap():
    loud = Audio(struct.pack("<2f", 1.5, -1.5), AudioFormat("pcm_f32le", 24_000))
    assert struct.unpack("<2h", (await convert_audio(loud, SPEECH_FORMAT)).data) == (32767, -32768)


def test_without_the_extra():
    program = """
import sys, trio
sys.modules.update(dict.fromkeys(["numpy", "soundfile", "soxr", "websockets"]))
from uaifx import Env, speech
from uaifx.testing.speech import ScriptedSynthesizer
async def main():
    print((await ScriptedSynthesizer().synthesize("Two words")).duration)
    async with Env.empty().provide(speech.mistral()):
        pass
trio.run(main)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "0.5\n"
    assert "UnsupportedError: Speech needs uaifx's `speech` extra. Install it" in ran.stderr
