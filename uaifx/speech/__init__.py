"""Transcription and synthesis. The providers and all conversion need the `speech` extra."""

from ._audio import (
    MAX_AUDIO_BYTES,
    RECOGNITION_FORMAT,
    SPEECH_FORMAT,
    Audio,
    AudioError,
    AudioFormat,
    Encoding,
)
from ._convert import AudioConverter, convert_audio
from ._decoder import AudioDecoder
from ._files import AudioFile, read_audio, write_wav
from ._layers import SPEECH_PROVIDERS, mistral, synthesizer, transcriber
from ._sentences import SentenceSplitter, split_sentences
from ._services import (
    PartialTranscript,
    SentenceEnd,
    SentenceStart,
    SpeechEvent,
    SpeechSynthesizer,
    Transcriber,
    Transcript,
    TranscriptEvent,
)
from ._synthesis import AudioSink, BaseSynthesizer
from ._wav import encode_wav

__all__ = [
    "MAX_AUDIO_BYTES",
    "RECOGNITION_FORMAT",
    "SPEECH_FORMAT",
    "SPEECH_PROVIDERS",
    "Audio",
    "AudioConverter",
    "AudioDecoder",
    "AudioError",
    "AudioFile",
    "AudioFormat",
    "AudioSink",
    "BaseSynthesizer",
    "Encoding",
    "PartialTranscript",
    "SentenceEnd",
    "SentenceSplitter",
    "SentenceStart",
    "SpeechEvent",
    "SpeechSynthesizer",
    "Transcriber",
    "Transcript",
    "TranscriptEvent",
    "convert_audio",
    "encode_wav",
    "mistral",
    "read_audio",
    "split_sentences",
    "synthesizer",
    "transcriber",
    "write_wav",
]
