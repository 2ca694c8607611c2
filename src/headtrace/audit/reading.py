"""Know a log's rows by their content, so that a record can be matched with its row in any format."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from headtrace.errors import InputError, first_line
from headtrace.logs import RawRow
from headtrace.logs.columns import Columns, LoggedRow, logged_row, row_id


class Row(NamedTuple):
    """A row of the log, with what its record says of it."""

    place: int  # from 1
    raw: RawRow
    id: str | int
    digest: str
    logged: LoggedRow | None  # None for a bad row


class LogChangedError(InputError):
    """The log no longer has the rows with which this run began."""

    def __init__(self, log: Path, sign: str) -> None:
        super().__init__(
            f"The log changed while it was audited: {sign}. If {log} has only grown, or you put it back, the "
            "same command goes on from here. Otherwise add --restart."
        )


def digest_of(value: object) -> str:
    """A short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fields_of(row: RawRow) -> dict[str, object]:
    """A row's fields. One that could not be read raises its fault."""
    if row.fault:
        raise InputError(f"It {row.fault}")
    return row.fields


@dataclass(frozen=True)
class Reader:
    """How an audit takes a log's rows."""

    columns: Columns
    generate: bool = False  # a row may lack its answer

    def logged(self, raw: RawRow) -> LoggedRow:
        """Raise `InputError` for a bad row."""
        row = logged_row(fields_of(raw), self.columns)
        if row.answer is None and not self.generate:
            raise InputError("It has no answer. Log one, or add --generate to have the model write it.")
        return row

    def identified(self, place: int, raw: RawRow) -> Row:
        """The digest covers only what is judged, so other columns and the file's layout may change."""
        own_id = row_id(raw.fields, self.columns)
        content: object
        try:
            row = self.logged(raw)
            texts = [(text.text, text.id, text.title, text.pages) for text in row.documents]
            content = row.question, row.answer, texts, row.history, row.system
        except Exception as error:  # the worker meets it again, and reports it
            content, row = str(error), None
        digest = digest_of([own_id if own_id is None else str(own_id), content])
        return Row(place, raw, place if own_id is None else own_id, digest, row)


class Rereading:
    """A later pass over a log, in which each row must be what it was in the first."""

    def __init__(self, log: Path, raws: Iterator[RawRow], reader: Reader) -> None:
        self._log, self._reader, self._raws, self._places = log, reader, raws, count(1)

    def next_row(self, digest: str) -> Row:
        """The next row, which had this digest."""
        place = next(self._places)
        try:
            raw = next(self._raws, None)
        except Exception as error:  # a reader can fail in any way on a file that is replaced beneath it
            raise LogChangedError(self._log, first_line(error).split(". ")[0]) from error
        if raw is None:
            raise LogChangedError(self._log, f"it now ends after {place - 1:,} rows")
        row = self._reader.identified(place, raw)
        if row.digest != digest:
            raise LogChangedError(self._log, f"{raw.unit} {raw.number} is not what it was")
        return row

    def rest(self) -> Iterator[RawRow]:
        """The rows after those, unchecked."""
        return self._raws
