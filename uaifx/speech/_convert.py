"""Changes encoding with libsndfile, and sample rate with soxr."""

import io
from collections.abc import Iterable
from typing import Any, final

import trio

from ._audio import SAMPLES, Audio, AudioError, AudioFormat, check_size
from ._extra import load

BLOCK_SECONDS = 2.0
# Float audio may overshoot 1.0, but integers that are read as floats do so by far more.
_LOUDEST_FLOAT = 100.0


@final
class AudioConverter:
    """Converts a stream to one format, without clicks where its chunks meet.

    The chunks' own format may change on the way. It works in the caller's thread, so give it
    short ones; `convert_audio` is for recordings.
    """

    def __init__(self, to: AudioFormat) -> None:
        self._to = to
        self._source = to
        self._resampler: Any = None

    def feed(self, audio: Audio) -> Audio:
        """The converted audio so far. A resampler holds back a little, so it may be empty."""
        source, to = audio.format, self._to
        held = b"" if source == self._source else self.flush().data
        self._source = source
        if source == to or not audio.data:
            return Audio(held + audio.data, to)
        samples = _samples(audio)
        if source.channels != to.channels:
            samples = samples.mean(axis=1, keepdims=True).repeat(to.channels, axis=1)
        if source.sample_rate != to.sample_rate:
            self._resampler = self._resampler or load("soxr").ResampleStream(
                source.sample_rate, to.sample_rate, to.channels
            )
            samples = self._resampler.resample_chunk(samples)
        return Audio(held + encode_samples(samples, to), to)

    def flush(self) -> Audio:
        """What was held back. Call it at the end of the stream."""
        resampler, self._resampler = self._resampler, None
        if resampler is None:
            return Audio(b"", self._to)
        nothing = load("numpy").empty((0, self._to.channels), "float32")
        rest = resampler.resample_chunk(nothing, last=True)
        return Audio(encode_samples(rest, self._to), self._to)


async def convert_audio(audio: Audio, to: AudioFormat) -> Audio:
    """`audio` in another format. It works in a thread, which stops when this is cancelled."""
    return await trio.to_thread.run_sync(gather_blocks, audio.chunks(BLOCK_SECONDS), to)


def gather_blocks(blocks: Iterable[Audio], to: AudioFormat) -> Audio:
    """Convert and join. It must run in a thread that Trio started."""
    converter, data = AudioConverter(to), bytearray()
    for block in blocks:
        trio.from_thread.check_cancelled()
        data += converter.feed(block).data
        check_size(len(data), "The decoded audio")
    data += converter.flush().data
    return Audio(data, to)


def encode_samples(samples: Any, format: AudioFormat) -> bytes:
    file, subtype = io.BytesIO(), SAMPLES[format.encoding].subtype
    load("soundfile").write(file, samples.clip(-1, 1), format.sample_rate, subtype, "LITTLE", "RAW")
    return file.getvalue()


def _samples(audio: Audio) -> Any:
    format = audio.format
    samples, _ = load("soundfile").read(
        io.BytesIO(audio.data),
        dtype="float32",
        always_2d=True,
        samplerate=format.sample_rate,
        channels=format.channels,
        format="RAW",
        subtype=SAMPLES[format.encoding].subtype,
        endian="LITTLE",
    )
    if not (abs(samples) <= _LOUDEST_FLOAT).all():  # NaN fails too
        raise AudioError(f"These samples are far out of range, so they are not {format.encoding}.")
    return samples
