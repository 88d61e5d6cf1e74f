"""Audio values. Samples never travel without their format."""

from collections.abc import Iterable, Iterator
from types import MappingProxyType
from typing import Literal, TypeAlias, final

import attrs

Encoding: TypeAlias = Literal[
    "pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_f64le", "mulaw", "alaw"
]

MAX_AUDIO_BYTES = 256 * 2**20
"""The most that a file, or a whole recording once decoded, may hold."""


@attrs.frozen
class Sample:
    """One encoding's size in bytes, and its names in libsndfile and in a WAV header."""

    size: int
    subtype: str
    wav_tag: int


SAMPLES = MappingProxyType[Encoding, Sample](
    {
        "pcm_u8": Sample(1, "PCM_U8", 1),
        "pcm_s16le": Sample(2, "PCM_16", 1),
        "pcm_s24le": Sample(3, "PCM_24", 1),
        "pcm_s32le": Sample(4, "PCM_32", 1),
        "pcm_f32le": Sample(4, "FLOAT", 3),
        "pcm_f64le": Sample(8, "DOUBLE", 3),
        "alaw": Sample(1, "ALAW", 6),
        "mulaw": Sample(1, "ULAW", 7),
    }
)


class AudioError(ValueError):
    """Audio that is empty, unreadable, too large, or not what its format says."""


@final
@attrs.frozen
class AudioFormat:
    """How to read raw samples. Channels are interleaved."""

    encoding: Encoding
    sample_rate: int
    channels: int = 1

    def __attrs_post_init__(self) -> None:
        if self.encoding not in SAMPLES:
            raise AudioError(f"The encoding is one of {', '.join(SAMPLES)}, not {self.encoding!r}.")
        if not (isinstance(self.sample_rate, int) and 4000 <= self.sample_rate <= 384_000):
            raise AudioError(f"The sample rate is 4000 to 384000 Hz, not {self.sample_rate!r}.")
        if not (isinstance(self.channels, int) and 1 <= self.channels <= 32):
            raise AudioError(f"Audio has 1 to 32 channels, not {self.channels!r}.")

    @property
    def frame_size(self) -> int:
        """The bytes of one sample for each channel."""
        return SAMPLES[self.encoding].size * self.channels


RECOGNITION_FORMAT = AudioFormat("pcm_s16le", 16_000)
"""What speech recognizers are sent."""

SPEECH_FORMAT = AudioFormat("pcm_s16le", 24_000)
"""What synthesizers give, unless they are asked for another format."""


def _as_bytes(data: bytes | bytearray | memoryview) -> bytes:
    return data if isinstance(data, bytes) else memoryview(data).tobytes()


@final
@attrs.frozen(repr=False)
class Audio:
    """Whole frames of raw samples. A file goes through `read_audio`, and bytes that are cut just
    anywhere through an `AudioDecoder`."""

    data: bytes = attrs.field(converter=_as_bytes)
    format: AudioFormat = attrs.field(validator=attrs.validators.instance_of(AudioFormat))

    def __attrs_post_init__(self) -> None:
        if is_wav(self.data):
            raise AudioError("This is a WAV file, not samples. Use read_audio or an AudioDecoder.")
        if len(self.data) % self.format.frame_size:
            raise AudioError(
                f"{len(self.data)} bytes are not whole frames of {self.format}. "
                "An AudioDecoder joins frames that are split across chunks."
            )

    def __repr__(self) -> str:
        return f"Audio({self.duration:.3f} s, {self.format})"

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.data) / (self.format.frame_size * self.format.sample_rate)

    def chunks(self, seconds: float) -> Iterator["Audio"]:
        """The same audio in pieces of this length, of which the last may be shorter."""
        size = max(1, round(seconds * self.format.sample_rate)) * self.format.frame_size
        for start in range(0, len(self.data), size):
            yield Audio(self.data[start : start + size], self.format)

    @staticmethod
    def join(chunks: Iterable["Audio"]) -> "Audio":
        """One after the other. They must have one format."""
        chunks = list(chunks)
        if len(formats := {chunk.format for chunk in chunks}) != 1:
            raise AudioError(f"Joining takes audio in one format, not in {len(formats)}.")
        return Audio(b"".join(chunk.data for chunk in chunks), formats.pop())


def is_wav(data: bytes | bytearray) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


class CutShort(AudioError):
    """The audio stops inside a header or a frame, or before its stated length."""


def check_size(size: int, what: str) -> None:
    if size > MAX_AUDIO_BYTES:
        raise AudioError(f"{what} is over {MAX_AUDIO_BYTES // 2**20} MiB. Cut it into parts.")
