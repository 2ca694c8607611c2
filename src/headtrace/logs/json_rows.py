"""Rows from JSON Lines, or from one JSON text, wherever in it they sit."""

import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from headtrace.errors import InputError
from headtrace.logs.json_values import PIECE, TOO_DEEP, JsonValues, in_memory, is_list
from headtrace.logs.names import bare, is_documents, is_question, named
from headtrace.logs.otlp import otlp_spans
from headtrace.logs.raw import (
    CODE_FENCE,
    MAX_JSON_BYTES,
    MAX_ROW_CHARACTERS,
    TOO_LONG,
    RawRow,
    bounded_lines,
    raw_row,
)

_WRAPPERS = ("data", "rows", "results", "examples", "goldens", "testcases", "samples", "records", "items")
_WRAPPER_DEPTH = 4
# Only a row has one of these: SQuAD's, comp-mech's, and those of traces and batches.
_OF_A_ROW = {"paragraphs", "baseprompt", "observations", "runtype", "traceid", "attributes", "customid"}
_OF_A_ROW |= {"genaiinputmessages"}
IsRow = Callable[[dict[str, Any]], bool]
_SPACE = " \t\r\n\ufeff"  # files that were joined end to end keep each one's BOM


def json_rows(text: TextIO, path: Path, is_row: IsRow) -> Iterator[RawRow]:
    """The first lines tell whether the file is JSON Lines or one JSON text."""
    is_lines = _is_lines(text)
    text.seek(0)
    if is_lines:
        for number, line in _lines(text, MAX_ROW_CHARACTERS):
            yield from _line(path, number, line)
    else:
        yield from _whole(text, path, is_row)


def is_named_json_lines(path: Path) -> bool:
    """Whether the file's name promises a row on each line."""
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def _is_lines(text: TextIO) -> bool:
    is_array = text.read(2**16).lstrip(_SPACE).startswith("[")
    text.seek(0)
    sample = [line for _, line in islice(_lines(text, PIECE), 20)]
    if len(sample) < 2:
        return False
    first = sample[0]
    goes_on = is_array if first is None else first.startswith("[{") or first.endswith(("{", "[", ","))
    return not goes_on and any(line is None or _is_object(line) for line in sample)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (RecursionError, ValueError):
        return False


def _lines(text: TextIO, limit: int) -> Iterator[tuple[int, str | None]]:
    """Those that are not blank. None stands for one that is too long."""
    stripped = (line and line.strip(_SPACE) for line in bounded_lines(text, limit))
    numbered = enumerate(stripped, 1)
    return ((at, line) for at, line in numbered if line is None or (line and not CODE_FENCE.fullmatch(line)))


def _line(path: Path, number: int, line: str | None) -> Iterable[RawRow]:
    try:
        if line is not None:
            return _rows_of(json.loads(line), path, number)
        fault = TOO_LONG
    except json.JSONDecodeError as error:
        fault = f"is not valid JSON: {error.msg}. Give one whole object on each line."
    except (RecursionError, ValueError):
        fault = TOO_DEEP
    return [RawRow(path, "line", number, {}, fault)]


def _rows_of(value: Any, path: Path, line: int) -> Iterable[RawRow]:
    return (raw_row(path, "line", line, in_memory(row)) for row in otlp_spans(value) or [value])


def _whole(file: TextIO, path: Path, is_row: IsRow) -> Iterator[RawRow]:
    """One value, or several in a row."""
    if file.seek(0, io.SEEK_END) > MAX_JSON_BYTES:
        raise InputError(f"{path} is one JSON text of over 1 GiB. Save it as JSON Lines or Parquet.")
    file.seek(0)
    with tempfile.TemporaryFile() as scratch:
        values = iter(JsonValues(file, path, scratch))
        first = list(islice(values, 2))
        if len(first) == 1 and (rows := _rows_in_only_value(first[0][1], path, is_row)) is not None:
            yield from (raw_row(path, "row", number, in_memory(row)) for number, row in enumerate(rows, 1))
            return
        for line, value in chain(first, values):
            yield from _rows_of(value, path, line)


def _rows_in_only_value(value: Any, path: Path, is_row: IsRow) -> Iterable[Any] | None:
    if isinstance(value, dict) and len(value) > 1 and _may_be_a_row(value, path, is_row):
        # It is read as it would be among others, unless it plainly holds rows.
        try:
            first = next(iter(_unwrapped(value, path, _WRAPPER_DEPTH) or ()), None)
        except InputError:
            return None
        if not (_is_known_row(first) or (isinstance(first, dict) and is_row(first))):
            return None
    return _unwrapped(value, path, _WRAPPER_DEPTH)


def _may_be_a_row(value: dict[str, Any], path: Path, is_row: IsRow) -> bool:
    """A question and an answer are two texts, and the list beside them is then of documents."""
    texts = [key for key, item in value.items() if isinstance(item, str)]
    has_texts = len(texts) > 1 and not any(bare(key) in _WRAPPERS for key in value)
    return is_named_json_lines(path) or has_texts or bool(named(texts, "answer")) or is_row(value)


def _unwrapped(value: Any, path: Path, depth: int) -> Iterable[Any] | None:
    """The rows that `value` holds, or None if it is itself a row."""
    if is_list(value):
        return value
    if not isinstance(value, dict) or not depth:
        return None
    if spans := otlp_spans(value):
        return spans
    if asked := [item for key, item in value.items() if is_question(key)]:
        return _from_columns(value, asked[0], path)
    if isinstance(value.get("columns"), list) and is_list(value.get("data")):  # pandas' "split"
        names, rows = value["columns"], value["data"]
        return (dict(zip(names, row, strict=False)) if is_list(row) else row for row in rows)
    if isinstance(spans_by_row := value.get("context.trace_id"), dict):  # Phoenix's data frame
        return _from_columns(value, spans_by_row, path)
    is_ragtruth = {"source", "responses"} <= set(value)
    if is_ragtruth or any(bare(key) in _OF_A_ROW for key in value):
        return None
    if len(value) > 1 and all(isinstance(row, dict) and _is_one_row(row) for row in value.values()):
        return [{"id": key} | row for key, row in value.items()]  # by id, or pandas' "index"
    unwrapped = {key: _unwrapped(item, path, depth - 1) for key, item in value.items()}
    inner = {key: rows for key, rows in unwrapped.items() if rows is not None}
    found = {key: rows for key, rows in inner.items() if bare(key) in _WRAPPERS or _are_known_rows(rows)}
    found = found or {key: rows for key, rows in inner.items() if _are_rows(rows)}
    asks = (
        any(map(is_question, item))
        for key, item in value.items()
        if isinstance(item, dict) and key not in inner
    )
    if any(asks) and all(is_list(rows) and not _are_known_rows(rows) for rows in found.values()):
        return None  # a request, beside the hits or the choices for it
    if len(found) > 1:
        raise InputError(
            f"{path} has rows under each of {', '.join(found)}. Save the ones to read in their own file."
        )
    return next(iter(found.values()), None)


def _is_one_row(fields: dict[str, Any]) -> bool:
    return any(is_question(key) and isinstance(value, str) for key, value in fields.items())


def _is_known_row(fields: Any) -> bool:
    keys = fields if isinstance(fields, dict) else ()
    return any(is_question(key) or is_documents(key) or bare(key) in _OF_A_ROW for key in keys)


def _are_known_rows(rows: Iterable[Any]) -> bool:
    return is_list(rows) and _is_known_row(next(iter(rows), None))


def _are_rows(rows: Iterable[Any]) -> bool:
    # An iterator makes rows out of columns or spans, and looking into it would use it up.
    return not is_list(rows) or any(isinstance(row, dict) and len(row) > 1 for row in rows)


def _from_columns(table: dict[str, Any], questions: Any, path: Path) -> Iterable[Any] | None:
    """A list, or a mapping from row numbers, under each column's name: as RAGAS and pandas write."""
    if isinstance(questions, dict) and all(isinstance(column, dict) for column in table.values()):
        is_by_row = all(column.keys() <= questions.keys() for column in table.values())
        rows = ({name: column.get(key) for name, column in table.items()} for key in questions)
        return rows if is_by_row else None
    if not is_list(questions) or any(isinstance(item, dict) for item in questions):  # one chat's messages
        return None
    columns = {name: column for name, column in table.items() if is_list(column)}
    if uneven := [name for name, column in columns.items() if len(column) != len(questions)]:
        raise InputError(f"{path} has {len(questions)} questions, but not as many in {uneven[0]!r}. Mend it.")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
