"""Reads Mistral's stream: that of Chat Completions, but for the typed chunks in its content."""

from contextlib import suppress

from uaifx.llm import Citation, Json, JsonObject, Ok, Request, decode_json

from .._content import generated_image
from ..openai_chat import ChatDecoder


class MistralDecoder(ChatDecoder):
    """Reads one reply in which Mistral runs no tool of its own."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._history = request.messages
        self._references: JsonObject | None = None
        self._step = self._thought = 0
        """What keys the open parts. A hosted tool ends a step, and a signature ends a thought."""

    def read_tool_call(self, fragment: JsonObject) -> None:
        # A missing id is spelled "null", which would make one call of several.
        super().read_tool_call(
            fragment | {"id": None} if fragment.get("id") == "null" else fragment
        )

    def read_content(self, content: Json) -> None:
        if type(content) is not list:
            return self.turn.text(self._step).write(content)
        for chunk in content:
            match chunk.get("type"):
                case "thinking":
                    self._think(chunk)
                case "reference":
                    for id in chunk.get("reference_ids") or ():
                        self._cite(self._reference(str(id)))
                case "tool_reference":
                    self._cite(chunk)
                case "image_url":
                    self.turn.add(generated_image(chunk))
                case "text" | None:
                    self.read_content(chunk.get("text") or "")
        return None

    def _think(self, chunk: JsonObject) -> None:
        # `closed` ends nothing: it is true on nearly every piece.
        draft = self.turn.reasoning((self._step, self._thought))
        pieces = chunk.get("thinking") or ()
        for piece in [{"text": pieces}] if isinstance(pieces, str) else pieces:
            draft.write(piece.get("text") or "")
        if signature := chunk.get("signature"):
            draft.data["signature"] = signature
            self._thought += 1

    def _cite(self, source: JsonObject) -> None:
        """A reference has no extent. It stands at the end of the words that it supports."""
        self._records.add()
        fields = (source.get(name) for name in ("url", "title", "description"))
        url, title, quote = (field if isinstance(field, str) else None for field in fields)
        draft = self.turn.text(self._step)
        at = len(draft.written)
        draft.citations.append(Citation(url=url, title=title, quote=quote, start=at, end=at))

    def _reference(self, id: str) -> JsonObject:
        """A reference id is a key of some tool's result, which maps ids to sources."""
        if self._references is None:
            self._references = {}
            for result in (one for message in self._history for one in message.tool_results):
                value = result.value if isinstance(result, Ok) else None
                with suppress(ValueError):
                    value = decode_json(value) if isinstance(value, str) else value
                if isinstance(value, dict):
                    self._references |= {k: v for k, v in value.items() if isinstance(v, dict)}
        return {"title": id} | dict(self._references.get(id, {}))
