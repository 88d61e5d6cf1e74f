"""WAV headers. libsndfile needs to seek, so it cannot find the samples in a stream."""

import re
import struct

import attrs

from ._audio import SAMPLES, Audio, AudioError, AudioFormat

_EXTENSIBLE = 0xFFFE
_MAX_CHUNKS = 256
# A writer that cannot seek back states a length of zero, or some huge number.
PLACEHOLDER_SIZE = 10**9
_METADATA = re.compile(rb"\0?(?:ID3|TAG|(?!RIFF)[A-Za-z0-9 _]{4})")
_ENCODINGS = {(sample.wav_tag, sample.size): name for name, sample in SAMPLES.items()}


@attrs.frozen
class WavHeader:
    format: AudioFormat | None
    """None for a compressed encoding, such as ADPCM."""
    start: int
    size: int | None
    """None if the samples run to the end."""


def parse_header(data: bytes | bytearray) -> WavHeader | None:
    """None if `data` ends before the samples begin."""
    position, description = 12, None
    for _ in range(_MAX_CHUNKS):
        if len(data) < position + 8:
            return None
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"fmt " and size >= 16:
            description = bytes(data[position : position + min(size, 26)])
        elif name == b"data" and description:
            followed = position < 8 + int.from_bytes(data[4:8], "little") < PLACEHOLDER_SIZE
            stated = size < PLACEHOLDER_SIZE and (size or followed)
            return WavHeader(_format(description), position, size if stated else None)
        position += size + size % 2
    raise AudioError("The WAV header is damaged.")


def check_trailer(data: bytes) -> None:
    """For the first five bytes, or more, that follow the stated samples."""
    if not _METADATA.match(data):
        raise AudioError("There is more audio than the WAV header states.")


def _format(description: bytes) -> AudioFormat | None:
    tag, channels, rate, _, frame_size, bits = struct.unpack_from("<HHIIHH", description)
    if bits == 24 and frame_size == 4 * channels:  # nothing says which of the bytes is padding
        raise AudioError("The WAV file has 24-bit samples in 4 bytes. Save it as 16- or 32-bit.")
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(description[24:26], "little")
    encoding = _ENCODINGS.get((tag, (bits + 7) // 8))
    return AudioFormat(encoding, rate, channels) if encoding else None


def encode_wav(audio: Audio) -> bytes:
    """A WAV file that holds exactly these samples."""
    format, size = audio.format, len(audio.data)
    sample, rate, frame = SAMPLES[format.encoding], format.sample_rate, format.frame_size
    fields = (sample.wav_tag, format.channels, rate, rate * frame, frame, 8 * sample.size)
    description = struct.pack("<HHIIHH", *fields) + (b"" if sample.wav_tag == 1 else b"\0\0")
    head = b"WAVEfmt %bdata" % (struct.pack("<I", len(description)) + description)
    riff = struct.pack("<4sI", b"RIFF", len(head) + 4 + size + size % 2)
    return b"".join([riff, head, struct.pack("<I", size), audio.data, bytes(size % 2)])
