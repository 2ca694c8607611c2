"""Read a file of rows. Its format is told by its content, not by its name."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from headtrace.documents.decoding import decoded, is_utf8
from headtrace.errors import InputError
from headtrace.logs.cells import items_in
from headtrace.logs.json_rows import IsRow, is_named_json_lines, json_rows
from headtrace.logs.raw import MAX_FILE_BYTES, RawRow, bounded_lines
from headtrace.logs.tables import delimited_rows, parquet_rows, workbook_rows

Shape = TypeVar("Shape", bound=BaseModel)
_BINARY = {b"PAR1": parquet_rows, b"PK\x03\x04": workbook_rows}  # by how the content begins
_TELLING_LINES = 20
_LONGEST_TELLING_LINE = 2**21  # bytes
# A table's title may open with a bracket too, as in "[Draft] Results".
_OPENS_JSON = re.compile(r"""\{\s*+(?:["'}]|\Z)|\[\s*+(?:[\[{\]]|\Z)|[\[{][ \t]*+[\r\n]""")
_MOST_PACKED = 500  # times; text packs about five times, and a file made to exhaust a disk a thousand


def stream_records(path: Path, is_row: IsRow = lambda _: False) -> Generator[RawRow]:
    """A row at a time. One that cannot be read has a `fault`; a file that cannot be read raises.

    `is_row` tells a row from a wrapper in JSON, where the caller knows its keys.
    """
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():
                file = _copied(file, stack.enter_context(tempfile.TemporaryFile()), path, MAX_FILE_BYTES)
            if _begins(file, b"\x1f\x8b"):
                limit = min(MAX_FILE_BYTES, max(2**28, _MOST_PACKED * path.stat().st_size))
                unpacked = stack.enter_context(gzip.GzipFile(fileobj=file))
                file = _copied(unpacked, stack.enter_context(tempfile.TemporaryFile()), path, limit)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}. Copy it again.") from error
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        row = None
        for row in _rows(file, path, is_row):
            yield row
        if row is None:
            raise InputError(
                f"{path} has no rows. Give one JSON object on each line, or a table with a header."
            )


def read_records(path: Path) -> list[RawRow]:
    """All rows. The first that cannot be read raises."""
    rows = []
    for row in stream_records(path):
        if row.fault:
            raise InputError(f"{row.where} {row.fault}")
        rows.append(row)
    return rows


def parse_records(shape: type[Shape], rows: Sequence[RawRow]) -> list[Shape]:
    """The rows as `shape`. The first that does not fit gives an error with its place."""
    lists = [name for name, field in shape.model_fields.items() if get_origin(field.annotation) is list]
    parsed = []
    for row in rows:
        try:
            cells = {name: row.fields.get(name) for name in lists}
            unpacked = {name: items_in(cell) for name, cell in cells.items() if isinstance(cell, str)}
            parsed.append(shape.model_validate(row.fields | unpacked))
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None
        except ValidationError as error:
            fault = error.errors()[0]
            needed = ", ".join(name for name, field in shape.model_fields.items() if field.is_required())
            field = f'"{".".join(map(str, fault["loc"]))}": ' if fault["loc"] else ""
            cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
            raise InputError(
                f"{row.where}: {field}{cause}. Such a row needs {needed}; "
                f"this one has {', '.join(row.fields) or 'nothing'}."
            ) from None
    return parsed


def _begins(file: IO[bytes], magic: bytes) -> bool:
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


def _copied(source: IO[bytes] | gzip.GzipFile, target: IO[bytes], path: Path, limit: int) -> IO[bytes]:
    while chunk := source.read(2**22):
        target.write(chunk)
        if target.tell() > limit:
            raise InputError(
                f"{path} unpacks to more than {limit // 2**20:,} MiB. Unpack it or split it first."
            )
    target.seek(0)
    return target


def _telling_part(file: IO[bytes]) -> bytes:
    """The opening of a wide or binary file, or else its first few lines beyond ASCII. Logs can be huge."""
    opening = file.read(2**16)
    file.seek(0)
    if b"\0" in opening.partition(b"\n")[0]:
        return opening
    lines = filter(None, bounded_lines(file, _LONGEST_TELLING_LINE))
    telling = list(islice((line.replace(b"\0", b"") for line in lines if not line.isascii()), _TELLING_LINES))
    file.seek(0)
    # A few damaged lines must not decide how all the others are read.
    sound = [line for line in telling if is_utf8(line)]
    return b"".join(sound if 2 * len(sound) >= len(telling) else telling)


def _rows(file: IO[bytes], path: Path, is_row: IsRow) -> Iterator[RawRow]:
    if read := next((own for magic, own in _BINARY.items() if _begins(file, magic)), None):
        yield from read(file, path)
    else:
        encoding = decoded(_telling_part(file), path).encoding.replace("utf_8", "utf_8_sig")
        # A damaged byte spoils its own row only, which then fails as having an unpaired surrogate.
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
        try:
            opening = text.read(2**16).lstrip(" \t\r\n\ufeff")
            text.seek(0)
            is_named_json = ".json" in path.suffixes and opening.startswith(("{", "[", "/", "`"))
            if is_named_json or is_named_json_lines(path) or _OPENS_JSON.match(opening):
                yield from json_rows(text, path, is_row)
            elif opening:
                yield from delimited_rows(text, path)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not valid text: {error.reason}. Save it as UTF-8.") from None
