"""Reads and writes audio files, in threads."""

import io
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import trio

from ._audio import (
    MAX_AUDIO_BYTES,
    RECOGNITION_FORMAT,
    Audio,
    AudioError,
    AudioFormat,
    CutShort,
    check_size,
    is_wav,
)
from ._completeness import check_complete, id3_size
from ._convert import BLOCK_SECONDS, encode_samples, gather_blocks
from ._extra import load
from ._wav import PLACEHOLDER_SIZE, check_trailer, encode_wav, parse_header

AudioFile: TypeAlias = str | os.PathLike[str] | bytes
"""A path, or a file's content."""

# Providers take these as they are, and decoded they would be many times as large.
_COMPRESSED = {"MP3": "audio/mpeg", "FLAC": "audio/flac", "OGG": "audio/ogg"}
# Programs leave a little junk at the end of a file. More than this may be sound.
_MAX_TAIL_BYTES = 4096
_READ_SECONDS = 3600  # the file may be a pipe from a recorder
_MORE_MP3 = re.compile(rb"(?:TAG.{125})?(?:\xff|ID3)", re.DOTALL)  # a frame, or another file


@attrs.frozen
class Upload:
    name: str
    data: bytes = attrs.field(repr=False)
    media_type: str


async def read_audio(file: AudioFile, format: AudioFormat | None = None) -> Audio:
    """Decode a WAV, MP3, FLAC, Ogg or AIFF file, whatever its name says.

    Without a `format` it keeps its rate and channels, and a WAV file its encoding too. Decoding
    happens in a thread, which stops when this is cancelled.

    Raises:
        AudioError: The file is missing, empty, damaged or too large, or it holds less or more
            sound than it states, as after a broken download or when two files were joined.
    """
    with _naming(file):
        return await trio.to_thread.run_sync(_decode, await _content(file), format)


async def write_wav(path: str | os.PathLike[str], audio: Audio) -> None:
    """Save `audio` as it is. A failure leaves no half file, and an existing one unchanged.

    Once writing has begun, a cancellation waits for it.
    """
    await trio.to_thread.run_sync(lambda: _replace(Path(path), encode_wav(audio)))


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must stay one
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))  # and so must a link
    spare = target.with_name(f".{uuid.uuid4().hex}.wav")
    try:
        with spare.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # a rename would ignore that it is read-only
                shutil.copymode(target, spare)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        spare.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            spare.unlink()


async def as_upload(source: Audio | AudioFile) -> Upload:
    """A file that every provider reads. It has not the name of the user's own."""
    with _naming(source):
        content = source if isinstance(source, Audio) else await _content(source)
        return await trio.to_thread.run_sync(_upload, content)


@contextmanager
def _naming(source: Audio | AudioFile) -> Iterator[None]:
    name = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the audio"
    try:
        yield
    except OSError as error:
        raise AudioError(f"Cannot read {name}. {error.strerror}.") from error
    except AudioError as error:
        raise type(error)(f"Cannot read {name}. {error}") from None


async def _content(file: AudioFile) -> bytes:
    def read(path: str | os.PathLike[str]) -> bytes:
        with open(path, "rb") as opened:
            check_size(os.fstat(opened.fileno()).st_size, "It")
            return opened.read(MAX_AUDIO_BYTES + 1)  # a pipe states no size

    if isinstance(file, str | os.PathLike):
        with trio.move_on_after(_READ_SECONDS) as waiting:
            data = await trio.to_thread.run_sync(read, file, abandon_on_cancel=True)
        if waiting.cancelled_caught:
            raise AudioError(f"It did not end within {_READ_SECONDS} s.")
    else:
        data = file if isinstance(file, bytes) else memoryview(file).tobytes()
    check_size(len(data), "It")
    if not data:
        raise AudioError("It is empty.")
    return _without_tag_padding(data)


def _without_tag_padding(data: bytes) -> bytes:
    """Some taggers pad an ID3 tag past its stated end, where libsndfile expects the first frame."""
    end = id3_size(data)
    return data[end:].lstrip(b"\0") if end and data[end : end + 1] == b"\0" else data


def _upload(content: Audio | bytes) -> Upload:
    if isinstance(content, bytes) and not is_wav(content):
        with _opened(io.BytesIO(content)) as file:
            if file.format in _COMPRESSED and len(file.read(1)):
                return Upload(f"audio.{file.format.lower()}", content, _COMPRESSED[file.format])
    return Upload("audio.wav", encode_wav(_decode(content, RECOGNITION_FORMAT)), "audio/wav")


def _decode(content: Audio | bytes, to: AudioFormat | None) -> Audio:
    audio = content if isinstance(content, Audio) else _plain_wav(content)
    if audio is None:
        assert isinstance(content, bytes)
        with _opened(stream := io.BytesIO(content)) as file:
            own = AudioFormat("pcm_s16le", file.samplerate, file.channels)
            audio = gather_blocks(_blocks(file), to or own)
            if file.format == "MP3":
                _check_all_read(content, stream.tell())
    elif to not in (None, audio.format):
        audio = gather_blocks(audio.chunks(BLOCK_SECONDS), to)
    if not audio.data:
        raise AudioError("There is no sound in it.")
    return audio


def _check_all_read(mp3: bytes, position: int) -> None:
    """libsndfile stops at its guess of the length, which a variable bit rate may put far short."""
    if len(mp3) - position > _MAX_TAIL_BYTES and _MORE_MP3.match(mp3, position):
        raise AudioError("The MP3 file does not state its true length. Encode it again.")


def _plain_wav(data: bytes) -> Audio | None:
    if not is_wav(data):
        return None
    header = parse_header(data)
    if header is None or len(data) < header.start + (header.size or 0):
        raise CutShort("The WAV file is cut short.")
    if header.format is None:
        return None
    size = len(data) - header.start if header.size is None else header.size
    if len(tail := data[header.start + size :].rstrip(b"\0")) > _MAX_TAIL_BYTES:
        check_trailer(tail)
    end = header.start + size - size % header.format.frame_size
    return Audio(data[header.start : end], header.format)


@contextmanager
def _opened(stream: io.BytesIO) -> Iterator[Any]:
    soundfile = load("soundfile")
    check_complete(stream.getvalue())
    try:
        with soundfile.SoundFile(stream) as file:
            if file.format == "FLAC" and 0 < file.frames < PLACEHOLDER_SIZE:
                file.seek(file.frames - 1)  # which fails if the last sample is missing
                file.seek(0)
            # Otherwise soundfile seeks after each read, and MP3 has a gap of noise at each seek.
            file.seekable = lambda: False
            yield file
    except soundfile.SoundFileError:
        raise AudioError("It is damaged, or is not WAV, MP3, FLAC, Ogg or AIFF.") from None


def _blocks(file: Any) -> Iterator[Audio]:
    format = AudioFormat("pcm_f32le", file.samplerate, file.channels)
    while len(samples := file.read(int(BLOCK_SECONDS * file.samplerate), "float32")):
        yield Audio(encode_samples(samples, format), format)
