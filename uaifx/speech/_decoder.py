"""Turns bytes that are cut just anywhere into `Audio`."""

import re
from typing import final

from ._audio import Audio, AudioError, AudioFormat, CutShort, is_wav
from ._wav import check_trailer, parse_header

_SIGNATURE_BYTES = 12
_MAX_HEADER_BYTES = 2**20
_COMPRESSED = re.compile(rb"ID3[\x02-\x04]\0|fLaC|OggS\0|\x1aE\xdf\xa3|....ftyp", re.DOTALL)


class NotRawAudio(AudioError):
    """The stream can only be decoded as a whole. `data` is all of it so far."""

    def __init__(self, data: bytes) -> None:
        super().__init__("The stream is neither plain WAV nor raw samples of a stated format.")
        self.data = data


@final
class AudioDecoder:
    """For a stream of raw samples in `format`, or of WAV, whose header then has the last word.

    It joins frames that are split across chunks, and refuses compressed audio.
    """

    def __init__(self, format: AudioFormat | None = None) -> None:
        self._format = format
        self._begun = False
        self._pending = bytearray()
        self._missing: int | None = None
        self._after = b""

    def feed(self, data: bytes) -> Audio | None:
        """The whole frames that `data` completes, if any."""
        if self._begun:
            return self._frames(data)
        self._pending += data
        return self._begin() if len(self._pending) >= _SIGNATURE_BYTES else None

    def close(self) -> Audio | None:
        """The last frames. A stream that stops short of its end raises `AudioError`."""
        rest = self._begin() if self._pending and not self._begun else None
        if self._pending or self._missing:
            raise CutShort("The audio is cut short.")
        return rest

    def _begin(self) -> Audio | None:
        data, start = self._pending, 0
        if is_wav(data):
            if (header := parse_header(data)) is None:
                if len(data) > _MAX_HEADER_BYTES:
                    raise AudioError("The WAV header is over 1 MiB.")
                return None
            self._format, start, self._missing = header.format, header.start, header.size
        if self._format is None or _COMPRESSED.match(data):
            raise NotRawAudio(bytes(data))
        self._begun, self._pending = True, bytearray()
        return self._frames(bytes(data[start:]))

    def _frames(self, data: bytes) -> Audio | None:
        assert self._format is not None
        if self._missing is not None:
            data, after = data[: self._missing], data[self._missing :]
            self._missing -= len(data)
            self._after = (self._after + after)[:5]
            if len(self._after) == 5:
                check_trailer(self._after)
        self._pending += data
        whole = len(self._pending) - len(self._pending) % self._format.frame_size
        frames = self._pending[:whole]
        del self._pending[:whole]
        return Audio(frames, self._format) if frames else None
