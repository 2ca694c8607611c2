"""Read a file of rows: JSON, JSON Lines or Parquet, perhaps gzipped."""

import gzip
import io
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from headtrace.errors import InputError
from headtrace.text.files import decode_text, read_bytes

MAX_ROWS_BYTES = 2**30
Shape = TypeVar("Shape", bound=BaseModel)


class RawRow(NamedTuple):
    where: str  # for messages, such as "rows.jsonl, line 3"
    fields: dict[str, Any]


def read_records(path: Path) -> list[RawRow]:
    """The rows, with their keys in lower case. The format is told by content, not by the file's name."""
    content = read_bytes(path, MAX_ROWS_BYTES)
    if content.startswith(b"\x1f\x8b"):
        content = _unzipped(content, path)
    rows = _parquet(content, path) if content.startswith(b"PAR1") else _json(decode_text(content, path), path)
    if not rows:
        raise InputError(f"{path} has no rows. Give one JSON object per line.")
    for where, row in rows:
        if not isinstance(row, dict):
            raise InputError(
                f"{where} is a {type(row).__name__}. Each row must be an object with named fields."
            )
    return [RawRow(where, {key.strip().lower(): value for key, value in row.items()}) for where, row in rows]


def parse_records(shape: type[Shape], rows: Sequence[RawRow]) -> list[Shape]:
    """The rows as `shape`. The first that does not fit gives an error with its place."""
    parsed = []
    for where, fields in rows:
        try:
            parsed.append(shape.model_validate(fields))
        except ValidationError as error:
            fault = error.errors()[0]
            needed = ", ".join(name for name, field in shape.model_fields.items() if field.is_required())
            field = f'"{".".join(map(str, fault["loc"]))}": ' if fault["loc"] else ""
            cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
            raise InputError(
                f"{where}: {field}{cause}. Such a row needs {needed}; "
                f"this one has {', '.join(fields) or 'nothing'}."
            ) from None
    return parsed


def _unzipped(content: bytes, path: Path) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_ROWS_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}. Copy it again.") from error
    if len(content) > MAX_ROWS_BYTES:
        raise InputError(f"{path} unpacks to more than {MAX_ROWS_BYTES // 2**20} MiB. Split it.")
    return content


def _parquet(content: bytes, path: Path) -> list[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {error}. Copy it again.") from error
    return [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]


def _json(text: str, path: Path) -> list[tuple[str, Any]]:
    """One value, or many in a row, as in JSON Lines."""
    values, decoder = [], json.JSONDecoder()
    position, line, counted = _after_space(text, 0), 1, 0
    while position < len(text):
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno} is not valid JSON: {error.msg}. "
                "Give JSON, JSON Lines or Parquet."
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{path}, line {line} is nested too deeply or has a huge number. Flatten it."
            ) from None
        values.append((f"{path}, line {line}", value))
        position = _after_space(text, end)
    if len(values) == 1:
        whole = values[0][1]
        if isinstance(whole, dict):
            whole = next((whole[key] for key in ("data", "rows") if key in whole), whole)
        if isinstance(whole, list):
            return [(f"{path}, row {number}", row) for number, row in enumerate(whole, 1)]
    return values


def _after_space(text: str, position: int) -> int:
    # Files that were joined end to end keep each one's BOM.
    while position < len(text) and (text[position].isspace() or text[position] == "\ufeff"):
        position += 1
    return position
