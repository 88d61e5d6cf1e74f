"""A spoken question and its spoken answer, on real models. It is too heavy for CI.

Start the servers from a virtual environment of their own:

    pip install piper-tts flask torch 'transformers[serving]' requests librosa python-multipart
    export HF_HUB_DISABLE_TELEMETRY=1 HF_HUB_DISABLE_UPDATE_CHECK=1
    V=en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    hf download rhasspy/piper-voices $V $V.json --local-dir .
    python -m piper.http_server -m $V --host 127.0.0.1 --port 5000 &
    transformers serve --host 127.0.0.1 --port 8000 --device cpu --dtype float32 &

Once http://127.0.0.1:8000/health answers:

    export UAIFX_PIPER_URL=http://127.0.0.1:5000 UAIFX_WHISPER_URL=http://127.0.0.1:8000/v1
    pytest --real-servers -s tests/real/test_speech.py
"""

import os
from contextlib import aclosing

import httpx
import pytest

from uaifx import Client, Request, Toolkit, service, speech, tool
from uaifx.integrations.local import LocalModel, local_model
from uaifx.speech import SpeechSynthesizer, Transcriber

PIPER, WHISPER = os.environ.get("UAIFX_PIPER_URL"), os.environ.get("UAIFX_WHISPER_URL")

pytestmark = [
    pytest.mark.real_server,
    pytest.mark.skipif(not (PIPER and WHISPER), reason="needs UAIFX_PIPER_URL and _WHISPER_URL"),
]


class Piper(speech.BaseSynthesizer):
    """Piper's server is not OpenAI-compatible. One method makes it a `SpeechSynthesizer`."""

    def __init__(self, http):
        self._http = http

    async def render(self, text, voice, sink):
        steady = {"noise_scale": 0, "noise_w_scale": 0}  # the same sound each time
        reply = await self._http.post("/synthesize", json={"text": text, **steady})
        await sink.write(await speech.read_audio(reply.raise_for_status().content))


@pytest.fixture
async def env():
    whisper = speech.transcriber("openai-compatible:openai/whisper-tiny", base_url=WHISPER)
    async with (
        httpx.AsyncClient(base_url=PIPER, timeout=60) as http,
        Client() as client,
        client.env.provide(whisper) as env,
    ):
        yield env.bind(SpeechSynthesizer).to(Piper(http))


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.wav", 8000, 1), ("a.wav", 48_000, 2), ("a.mp3", 44_100, 2)]
)
async def test_ordinary_files(env, tmp_path, name, rate, channels):
    import numpy as np
    import soundfile

    # Floats, since libsndfile garbles a stereo MP3 file that it writes from integers.
    format = speech.AudioFormat("pcm_f32le", rate, channels)
    text = "Please tell me about the weather in Paris."
    said = await service(env, SpeechSynthesizer).synthesize(text, format=format)
    soundfile.write(tmp_path / name, np.frombuffer(said.data, "<f4").reshape(-1, channels), rate)
    assert "Paris" in (await service(env, Transcriber).transcribe(tmp_path / name)).text


async def test_a_spoken_question_gets_a_spoken_answer_from_a_tool(env, tmp_path):
    from docs.recipes.voice_loop import Tape, VoiceLoop, in_real_time

    asked = []

    @tool
    async def add(a: int, b: int) -> int:
        """Add two integers."""
        asked.append((a, b))
        return 57  # wrong on purpose: the model cannot know this without the tool

    tape, voice = Tape(), service(env, SpeechSynthesizer)
    question = await voice.synthesize("Please add the numbers 19 and 23.")
    async with (
        env.provide(local_model("smollm2-360m")) as env,
        aclosing(in_real_time(question)) as microphone,
    ):
        loop = VoiceLoop(Request(service(env, LocalModel).model), Toolkit.make(add), tape)
        await loop.run(env, microphone)
    assert asked == [(19, 23)]
    assert "57" in loop.history[-1].text
    await speech.write_wav(tmp_path / "answer.wav", speech.Audio.join(tape.chunks))
    heard = await service(env, Transcriber).transcribe(tmp_path / "answer.wav")
    print("heard back:", heard.text)
    assert "57" in heard.text
