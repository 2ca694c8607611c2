"""A row as a file has it, and the limits on files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, AnyStr, NamedTuple

MAX_FILE_BYTES = 16 * 2**30  # unpacked
MAX_JSON_BYTES = 2**30  # of one JSON text
MAX_ROW_CHARACTERS = 16 * 2**20
MAX_DEPTH = 64
CODE_FENCE = re.compile(r"```\w*")  # a line of its own, around rows that were copied from a chat
TOO_LONG = f"has over {MAX_ROW_CHARACTERS:,} characters. Shorten it."


class RawRow(NamedTuple):
    """A row's fields before their roles are known, and its place in the file for messages."""

    path: Path
    unit: str  # "line" or "row"
    number: int
    fields: dict[str, Any]  # with keys in lower case
    fault: str = ""  # why it could not be read, as the rest of a sentence that begins with `where`

    @property
    def where(self) -> str:
        return f"{self.path}, {self.unit} {self.number}"


def raw_row(path: Path, unit: str, number: int, value: object) -> RawRow:
    """The row for a parsed value. It has a `fault` unless the value is an object with clear names."""

    def faulty(fault: str) -> RawRow:
        return RawRow(path, unit, number, {}, fault)

    if not isinstance(value, dict):
        return faulty(f"is a {type(value).__name__}. Each row must be an object with named fields.")
    if is_too_deep(value):
        return faulty(f"is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    fields = {str(key).strip().lower(): item for key, item in value.items()}
    if len(fields) < len(value):
        return faulty("has two fields whose names differ only in case or spaces. Rename one.")
    return RawRow(path, unit, number, fields)


def bounded_lines(file: IO[AnyStr], limit: int) -> Iterator[AnyStr | None]:
    """The file's lines. None stands for one that reaches `limit`, which is never held whole."""

    def is_cut(piece: AnyStr, size: int) -> bool:
        return len(piece) == size and piece[-1] not in ("\n", "\r", ord("\n"))

    while line := file.readline(limit):
        is_whole = not is_cut(line, limit)
        while not is_whole and is_cut(file.readline(2**16), 2**16):
            pass
        yield line if is_whole else None


def is_too_deep(value: object) -> bool:
    """Whether its lists and objects nest past the limit."""
    level: list[Any] = [value]
    depth = 0
    while depth <= MAX_DEPTH and (level := [node for node in level if isinstance(node, dict | list)]):
        level = [item for node in level for item in (node.values() if isinstance(node, dict) else node)]
        depth += 1
    return depth > MAX_DEPTH
