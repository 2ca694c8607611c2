"""Parse a JSON text a piece at a time. Long lists wait on disk, so that memory does not grow with them."""

import io
import json
import pickle
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TextIO

from headtrace.errors import InputError
from headtrace.logs.raw import MAX_DEPTH

PIECE = 2**20  # characters; a shorter value is parsed in one go
TOO_DEEP = "is nested too deeply or has a huge number. Flatten it."
_SPACE = re.compile("[ \t\r\n\ufeff]*")  # files that were joined end to end keep each one's BOM
_DECODER = json.JSONDecoder()


class LongList:
    """A list whose items are in a scratch file of our own."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch, self._offsets = scratch, array("q")
        self._held: dict[int, Any] = {}

    def append(self, item: Any) -> None:
        """Add an item at the end."""
        offset = self._scratch.seek(0, io.SEEK_END)
        try:
            self._scratch.write(pickle.dumps(item))
        except TypeError:  # it holds a long list itself, so its bulk is on disk already
            self._held[len(self)] = item
        self._offsets.append(offset)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Any]:
        for place, offset in enumerate(self._offsets):
            self._scratch.seek(offset)
            yield self._held[place] if place in self._held else pickle.load(self._scratch)


def is_list(value: object) -> bool:
    """Whether it is a JSON list, wherever it is kept."""
    return isinstance(value, list | LongList)


def in_memory(value: Any, depth: int = MAX_DEPTH) -> Any:
    """The value with its long lists read back, as deep as a row may be."""
    if depth and isinstance(value, dict):
        return {key: in_memory(item, depth - 1) for key, item in value.items()}
    return [in_memory(item, max(depth - 1, 0)) for item in value] if isinstance(value, LongList) else value


class JsonValues:
    """The values that follow one another in a text, each with its first line."""

    def __init__(self, file: TextIO, path: Path, scratch: IO[bytes]) -> None:
        self._file, self._path, self._scratch = file, path, scratch
        self._text, self._position, self._is_last_piece = "", 0, False
        self._lines, self._counted = 1, 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        while self._peek():
            line = self._line_at(self._position)
            try:
                value = self._value()
            except InputError:
                raise
            except (RecursionError, ValueError):
                raise InputError(f"{self._path}, line {line} {TOO_DEEP}") from None
            yield line, value

    def _value(self) -> Any:
        opening = self._peek()
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._text, self._position)
                return value
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if self._is_last_piece or not is_cut:
                    raise self._fault(error.msg, error.pos) from None
            if opening == "[":
                items = LongList(self._scratch)
                for _ in self._members("]"):
                    items.append(self._value())
                return items
            if opening == "{":
                return {self._key(): self._value() for _ in self._members("}")}
            self._read(len(self._text))

    def _members(self, closing: str) -> Iterator[None]:
        self._position += 1
        mark = self._take(closing) if self._peek() == closing else ","
        while mark == ",":
            yield
            mark = self._take("," + closing)

    def _key(self) -> str:
        if self._peek() != '"':
            raise self._fault("Expecting property name enclosed in double quotes", self._position)
        key = self._value()
        self._take(":")
        return key

    def _take(self, marks: str) -> str:
        if not (mark := self._peek()) or mark not in marks:
            raise self._fault(f"Expecting {marks[0]!r} delimiter", self._position)
        self._position += 1
        return mark

    def _peek(self) -> str:
        """The next character that is no space, with a piece of the text after it in memory."""
        while True:
            space = _SPACE.match(self._text, self._position)
            self._position = space.end() if space else self._position
            if self._is_last_piece or len(self._text) - self._position >= PIECE:
                return self._text[self._position : self._position + 1]
            self._read(PIECE)

    def _read(self, size: int) -> None:
        self._line_at(self._position)
        more = self._file.read(size)
        self._text, self._is_last_piece = self._text[self._position :] + more, len(more) < size
        self._position = self._counted = 0

    def _line_at(self, position: int) -> int:
        self._lines += self._text.count("\n", self._counted, position)
        self._counted = position
        return self._lines

    def _fault(self, cause: str, position: int) -> InputError:
        return InputError(
            f"{self._path}, line {self._line_at(position)} is not valid JSON: {cause}. Mend it."
        )
