"""A batch's inputs, and the records that wait for their turn to be written.

Both lie in a temporary SQLite database, so memory does not grow with the file. It is also a copy:
what happens to the file after it was checked has no effect on the batch.
"""

import hashlib
import itertools
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import PurePath
from typing import TextIO

import attrs

from uaifx.llm import Json, decode_json

from .._errors import UsageError
from .._terminal.input import MAX_PROMPT_CHARS
from .._text import one_line

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLES = """
CREATE TABLE inputs (line INTEGER PRIMARY KEY, id TEXT, prompt TEXT, digest TEXT, copy INTEGER);
CREATE INDEX copies ON inputs (digest, copy);
CREATE TABLE records (line INTEGER PRIMARY KEY, record TEXT);
"""


@attrs.frozen
class Input:
    line: int
    id: Json
    prompt: str
    key: str
    """Comes from the content, not the place, so that lines may be added, moved or changed."""


class Inputs:
    def __init__(self, name: str) -> None:
        """Reads all of the file, and raises `UsageError` for its first bad line."""
        self.count = 0
        self._written = 0
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.executescript(f"PRAGMA journal_mode = OFF; {_TABLES}")
        if (suffix := PurePath(name).suffix.lower()) in (".csv", ".tsv"):
            raise UsageError(f"{name} is a table. Save it as JSON Lines, or as a prompt a line.")
        source = 0 if name == "-" else os.path.expanduser(name)
        try:
            with open(
                source, encoding="utf-8-sig", errors="surrogateescape", closefd=source != 0
            ) as file:
                self._read(file, name, is_json=True if suffix in _JSON_SUFFIXES else None)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
        if not self.count:
            raise UsageError(f"{name} has no input. Write one prompt on each line.")

    def close(self) -> None:
        self._db.close()

    def __iter__(self) -> Iterator[Input]:
        line, query = 0, "SELECT * FROM inputs WHERE line > ? LIMIT 1"
        while row := self._db.execute(query, [line]).fetchone():
            line, id, prompt, digest, copy = row
            yield Input(line, json.loads(id), prompt, f"{digest}-{copy}")

    def keep(self, input: Input, record: str) -> None:
        self._db.execute("INSERT INTO records VALUES (?, ?)", [input.line, record])

    def next_record(self) -> str | None:
        """The record of the first input that has not been written, if it is there."""
        query = "SELECT line, record FROM inputs LEFT JOIN records USING (line) WHERE line > ?"
        row = self._db.execute(f"{query} ORDER BY line LIMIT 1", [self._written]).fetchone()
        if row is None or row[1] is None:
            return None
        self._written = row[0]
        self._db.execute("DELETE FROM records WHERE line = ?", [self._written])
        return str(row[1])

    def _read(self, file: TextIO, name: str, is_json: bool | None) -> None:
        for number in itertools.count(1):
            if not (line := file.readline(MAX_PROMPT_CHARS + 1)):
                return
            try:
                if not (text := _checked(line)):
                    continue
                if is_json is None:
                    is_json = text.startswith("{") and text[1:].lstrip().startswith('"')
                self._add(number, *(_fields(text) if is_json else (None, text)))
            except ValueError as error:
                where = "stdin" if name == "-" else name
                raise UsageError(f"{where}, line {number}: {error} Nothing was sent.") from None

    def _add(self, line: int, id: Json, prompt: str) -> None:
        digest = digest_of([id, prompt])
        self._db.execute(
            "INSERT INTO inputs SELECT ?, ?, ?, ?, coalesce(max(copy), 0) + 1 "
            "FROM inputs WHERE digest = ?",
            [line, json.dumps(id), prompt, digest, digest],
        )
        self.count += 1


def digest_of(value: object) -> str:
    """Part of the ids in users' stores. If it changed, their batches would start again."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _checked(line: str) -> str:
    if len(line) > MAX_PROMPT_CHARS:
        raise ValueError(f"it has over {MAX_PROMPT_CHARS:,} characters.")
    if "\0" in line:
        raise ValueError("it has a NUL byte. If the file is UTF-16, convert it with iconv.")
    if line != line.encode(errors="replace").decode():
        raise ValueError("it is not UTF-8 text. Convert the file, for example with iconv.")
    return line.removeprefix("\ufeff").strip()  # files that were joined keep their marks


def _fields(text: str) -> tuple[Json, str]:
    try:
        value = decode_json(text)
    except ValueError:
        if not text.startswith("["):
            raise ValueError(f"`{one_line(text, 60)}` is not one whole JSON value.") from None
        value = []
    match value:
        case str(prompt) if prompt.strip():
            return None, prompt
        case {"prompt": str(prompt), **rest} if prompt.strip():
            if unknown := [name for name in rest if name != "id"]:
                raise ValueError(
                    f"the model would not see {one_line(json.dumps(unknown[0]), 60)}. Put it in "
                    '"prompt", or in "id", which takes any JSON and is copied to the record.'
                )
            return rest.get("id"), prompt
        case list():
            raise ValueError("it is an array. Put each input on its own line, as jq -c '.[]' does.")
    raise ValueError('it needs a "prompt" with some text, as in {"id": 1, "prompt": "Hello"}.')
