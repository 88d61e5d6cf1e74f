"""A server of the Messages API that bills input by Anthropic's published rules for caching.

A prompt is its tools, its system blocks and its messages' blocks, in that order. An entry is
written only at a mark, and only for 1,024 tokens or more. A read looks for one at each mark and
at the 19 blocks before it. A write costs 1.25 times a plain token, and a read a tenth.
"""

import hashlib
import json

import trio

from tests.support import anthropic

LOOK_BACK, SHORTEST, LIFETIME = 20, 1024, 300


class CachingClaude:
    """A reply for `MemoryServer`. `answer(body)` gives the blocks and the stop reason."""

    def __init__(self, answer):
        self._answer = answer
        self._expiry = {}
        self.uncached = self.written = self.read = 0

    @property
    def billed(self):
        return self.uncached + 1.25 * self.written + 0.1 * self.read

    @property
    def list_price(self):
        return self.uncached + self.written + self.read

    def __call__(self, body):
        blocks = [*body.get("tools", ()), *body.get("system", ())]
        blocks += [b | {"role": m["role"]} for m in body["messages"] for b in m["content"]]
        digest, tokens, prefixes, marks = hashlib.sha256(), 0, [], []
        for position, block in enumerate(blocks):
            text = json.dumps({k: v for k, v in block.items() if k != "cache_control"})
            digest.update(text.encode())
            tokens += len(text) // 4
            prefixes.append((digest.digest(), tokens))
            marks += [position] if "cache_control" in block else []
        assert len(marks) <= 4

        now = trio.current_time()
        seen = [one for mark in marks for one in prefixes[: mark + 1][-LOOK_BACK:]]
        read = max((size for key, size in seen if self._expiry.get(key, -1) >= now), default=0)
        entries = [prefixes[mark] for mark in marks if prefixes[mark][1] >= SHORTEST]
        self._expiry |= {key: now + LIFETIME for key, _ in entries}
        written = max([size - read for _, size in entries] + [0])
        self.read += read
        self.written += written
        self.uncached += tokens - read - written

        blocks, reason = self._answer(body)
        usage = {"input_tokens": tokens - read - written, "cache_read_input_tokens": read}
        usage["cache_creation_input_tokens"] = written
        start = anthropic.event("message_start", message={"content": [], "usage": usage})
        return [start, *anthropic.reply(*blocks, reason=reason)[1:]]
