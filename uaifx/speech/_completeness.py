"""Tells a file that was cut short from a whole one. libsndfile reads both without a word."""

import re

from ._audio import AudioError, CutShort
from ._wav import PLACEHOLDER_SIZE

_OGG_BEGINS, _OGG_ENDS = 2, 4
_MP3_KBITS = {
    "mpeg1": (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    "later": (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_MP3_FRAME_COUNT = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\1\3\5\7\t\v\r\x0f]|VBRI.{10})(....)", re.S)
_MP3_TAG = re.compile(rb"TAG|APETAGEX|ID3|\Z")


def check_complete(data: bytes) -> None:
    """Raises `AudioError` if the file's header, pages or frames show that more should follow."""
    if data[:4] == b"OggS":
        is_cut = _ogg_is_cut(data)
    elif _mp3_frame_size(data, start := id3_size(data)):
        is_cut = _mp3_is_cut(data, start)
    else:
        is_cut = len(data) < _stated_size(data) < PLACEHOLDER_SIZE
    if is_cut:
        raise CutShort("The file is cut short.")


def id3_size(data: bytes) -> int:
    """The bytes of the tag that `data` begins with, if any."""
    size = sum(byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False))
    return 10 + size if data[:3] == b"ID3" else 0


def _stated_size(data: bytes) -> int:
    match data[:4]:
        case b"FORM" | b"RIFX":  # AIFF, and big-endian WAV
            return _end_of_samples(data)
        case b"RF64":
            return 8 + int.from_bytes(data[20:28], "little")
        case b"riff":  # Wave64
            return int.from_bytes(data[16:24], "little")
        case b".snd":
            return int.from_bytes(data[4:8]) + int.from_bytes(data[8:12])
    return 0


def _end_of_samples(data: bytes) -> int:
    position = 12
    while position < len(data):
        name, size = (
            data[position : position + 4],
            int.from_bytes(data[position + 4 : position + 8]),
        )
        position += 8 + size
        if name in (b"SSND", b"data"):
            break
        position += size % 2
    return position


def _ogg_is_cut(data: bytes) -> bool:
    position, unended = 0, 0
    while data.startswith(b"OggS", position):
        if (table := position + 27) > len(data):
            return True
        flags, segments = data[position + 5], data[table - 1]
        if position and not unended:
            raise AudioError("It holds several Ogg files in a row. Encode it again as one.")
        unended += bool(flags & _OGG_BEGINS) - bool(flags & _OGG_ENDS)
        position = table + segments + sum(data[table : table + segments])
    return position > len(data) or unended > 0


def _mp3_is_cut(data: bytes, position: int) -> bool:
    stated = _MP3_FRAME_COUNT.search(data, position, position + 60)
    frames = 0
    while size := _mp3_frame_size(data, position):
        position, frames = position + size, frames + 1
    # After anything else a decoder looks for the next frame, so the count would mean nothing.
    is_last = len(data) - position < 4 or _MP3_TAG.match(data, position)
    return position > len(data) or bool(is_last and stated and frames < int.from_bytes(stated[1]))


def _mp3_frame_size(data: bytes, position: int) -> int:
    """Zero unless a Layer III frame begins here."""
    header = int.from_bytes(data[position : position + 4])
    version, rate_index = header >> 19 & 3, header >> 10 & 3
    if header >> 21 != 0x7FF or header >> 17 & 3 != 1 or version == 1 or rate_index == 3:
        return 0
    kbits = _MP3_KBITS["mpeg1" if version == 3 else "later"][header >> 12 & 15]
    # MPEG 2 halves both the rate and the samples of a frame; MPEG 2.5 halves the rate again.
    rate = (44_100, 48_000, 32_000)[rate_index] // (2 if version == 0 else 1)
    return kbits and 144_000 * kbits // rate + (header >> 9 & 1)
