"""Sounds, sources, and checks of messages against the vendors' types."""

import base64
import io
import time
from contextlib import asynccontextmanager

import numpy as np
import pydantic
import soundfile
import trio

from tests.providers.judges.mistral import _all_known
from uaifx import Client, Env, Schedule, service
from uaifx.speech import Audio, AudioFormat, SpeechSynthesizer, Transcriber
from uaifx.speech import synthesizer as synthesizer_layer
from uaifx.speech import transcriber as transcriber_layer

KEY = "sk-speech-0123456789"
PITCH = 440


def wave(seconds, rate, channels=1):
    tone = 0.5 * np.sin(2 * np.pi * PITCH * np.arange(round(seconds * rate)) / rate)
    return np.repeat(tone[:, None], channels, axis=1)


def tone(seconds=0.5, rate=24_000, channels=1, floats=False):
    samples = wave(seconds, rate, channels)
    data = samples.astype("<f4") if floats else (samples * 32767).astype("<i2")
    return Audio(
        data.tobytes(), AudioFormat("pcm_f32le" if floats else "pcm_s16le", rate, channels)
    )


def sound_file(seconds=0.5, rate=24_000, channels=1, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, wave(seconds, rate, channels), rate, subtype, format=format)
    return file.getvalue()


def assert_tone(audio, seconds, error=0.02):
    """Sample by sample, so that a wrong rate, a shifted byte or a click would show."""
    assert audio.format.encoding == "pcm_s16le"
    samples = np.frombuffer(audio.data, "<i2").reshape(-1, audio.format.channels) / 32768
    expected = wave(seconds, audio.format.sample_rate, audio.format.channels)
    assert len(samples) == len(expected)
    assert abs(samples - expected)[100:-100].max() < error


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def b64(data):
    return base64.b64encode(data).decode()


def checked(kind, message):
    """`message`, if the vendor's type takes it and knows each of its fields."""
    parsed = pydantic.TypeAdapter(kind).validate_python(message)
    _all_known(message, parsed)
    return message


class Source:
    """Gives its items, except that it raises exceptions and waits for events."""

    def __init__(self, items):
        self._items = iter(items)
        self.taken = 0

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.lowlevel.checkpoint()
        for item in self._items:
            if isinstance(item, Exception):
                raise item
            if not isinstance(item, trio.Event):
                self.taken += 1
                return item
            await item.wait()
        raise StopAsyncIteration


@asynccontextmanager
async def _provided(layer, key, name, url, api_key=KEY, **settings):
    settings.setdefault("retry", Schedule.fixed(0).take(2))
    async with (
        Client(**settings) as client,
        Env.empty().provide(layer(name, api_key=api_key, base_url=url, client=client)) as env,
    ):
        yield service(env, key)


def transcriber(name, url, **settings):
    return _provided(transcriber_layer, Transcriber, name, url, **settings)


def synthesizer(name, url, **settings):
    return _provided(synthesizer_layer, SpeechSynthesizer, name, url, **settings)


async def collect(block, into=None):
    into = [] if into is None else into
    async with block as events:
        async for event in events:
            into.append(event)
    return into


async def until(condition):
    deadline = time.monotonic() + 120  # Trio's clock may stand still
    while not condition():
        assert time.monotonic() < deadline
        await trio.testing.wait_all_tasks_blocked(0.001)
