"""JSON Schemas from Python types, with the decoding and encoding that go with them."""

from ._codec import Codec, codec_for, codec_from_schema
from ._errors import SchemaMismatch, UnsupportedType
from ._signature import Signature, describe

__all__ = [
    "Codec",
    "SchemaMismatch",
    "Signature",
    "UnsupportedType",
    "codec_for",
    "codec_from_schema",
    "describe",
]
