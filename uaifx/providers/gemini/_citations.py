"""Grounding and recitation metadata, as citations. Gemini counts in bytes, and we in characters."""

import bisect
import itertools
from collections.abc import Iterator

import attrs

from uaifx.llm import Citation, Json, JsonObject
from uaifx.wire import TextDraft, token_count

from .._records import RecordCount

# Placing a citation reads the whole answer. Past this, citations are kept without their places.
_MAX_SEARCHED_BYTES = 2**27


class Sources:
    """Collects what a stream says about its sources, until the text that it cites is whole."""

    def __init__(self, records: RecordCount) -> None:
        self._records = records
        self._grounds: list[JsonObject] = []
        self._supports: list[JsonObject] = []
        self._recited: list[JsonObject] = []

    def __bool__(self) -> bool:
        return bool(self._grounds or self._recited)

    def add_grounding(self, metadata: JsonObject) -> None:
        # Indexes count through the whole stream, whether an event repeats earlier chunks or not.
        grounds = metadata.get("groundingChunks") or []
        known = len(self._grounds)
        self._grounds += grounds[known:] if grounds[:known] == self._grounds else grounds
        supports = metadata.get("groundingSupports") or ()
        cited = sum(len(one.get("groundingChunkIndices") or [None]) for one in supports)
        self._records.add(len(self._grounds) - known + cited)
        self._supports += supports

    def add_recitation(self, metadata: JsonObject) -> None:
        recited = metadata.get("citationSources") or metadata.get("citations") or ()
        self._records.add(len(recited))
        self._recited += recited

    def cite(self, drafts: list[TextDraft]) -> None:
        texts = [draft.written.encode() for draft in drafts]
        starts = [0, *itertools.accumulate(map(len, texts[:-1]))]
        answer = b"".join(texts)
        for count, (citation, segment) in enumerate(self._citations()):
            is_placed = count * len(answer) < _MAX_SEARCHED_BYTES
            if not is_placed or (span := _span(answer, segment)) is None:
                drafts[-1].citations.append(citation)
                continue
            at = bisect.bisect_right(starts, span[0]) - 1
            start, end = (len(texts[at][: i - starts[at]].decode(errors="ignore")) for i in span)
            drafts[at].citations.append(attrs.evolve(citation, start=start, end=end))

    def _citations(self) -> Iterator[tuple[Citation, JsonObject]]:
        grounds = dict(enumerate(map(_ground, self._grounds)))
        unused = dict(grounds)
        for support in self._supports:
            for index in support.get("groundingChunkIndices") or ():
                if index in grounds:
                    unused.pop(index, None)
                    yield grounds[index], support.get("segment") or {}
        for citation in unused.values():
            yield citation, {}
        for source in self._recited:
            yield _citation(source), source


def _span(answer: bytes, segment: JsonObject) -> tuple[int, int] | None:
    start, end = (token_count(segment.get(key)) or 0 for key in ("startIndex", "endIndex"))
    if quoted := (segment.get("text") or "").encode():
        # Offsets may count from the start of a later part, so the quoted words decide.
        if (found := answer.find(quoted, max(start, 0))) < 0:
            found = answer.find(quoted)
        start, end = found, found + len(quoted)
    return (start, end) if 0 <= start < min(end, len(answer)) else None


def _ground(chunk: JsonObject) -> Citation:
    """A chunk has one field, named for the kind of source: `web`, `maps` and so on."""
    return _citation(next((value for value in chunk.values() if isinstance(value, dict)), {}))


def _citation(source: JsonObject) -> Citation:
    def text(value: Json) -> str | None:
        return value if isinstance(value, str) and value else None

    url = text(source.get("uri") or source.get("sourceUri"))
    return Citation(url=url, title=text(source.get("title")), quote=text(source.get("text")))
