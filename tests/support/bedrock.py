"""Bodies of Converse replies, and an AWS setup that holds nothing of the developer's."""

import json
import os
import struct
import zlib


def isolate_aws(monkeypatch, folder):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))
    monkeypatch.setenv("BOTO_CONFIG", str(folder / "boto"))


def checksummed(data):
    return data + struct.pack(">I", zlib.crc32(data))


def header(name, value):
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()


def frame(headers, payload=b""):
    prelude = checksummed(struct.pack(">II", 16 + len(headers) + len(payload), len(headers)))
    return checksummed(prelude + headers + payload)


def event(name, kind="event", /, **payload):
    headers = header(f":{kind}-type", name) + header(":message-type", kind)
    return frame(headers, json.dumps(payload).encode())


def start(index, **fields):
    return event("contentBlockStart", contentBlockIndex=index, start=fields)


def delta(index, **fields):
    return event("contentBlockDelta", contentBlockIndex=index, delta=fields)


def stop(index):
    return event("contentBlockStop", contentBlockIndex=index)


def call(index, id, name, arguments, **fields):
    """A call that is still open."""
    opened = start(index, toolUse={"toolUseId": id, "name": name, **fields})
    return opened + delta(index, toolUse={"input": arguments})


def reply(*blocks, reason="end_turn", **usage):
    return [
        event("messageStart", role="assistant"),
        *blocks,
        event("messageStop", stopReason=reason),
        event("metadata", usage={"inputTokens": 10, "outputTokens": 5, **usage}),
    ]
