"""Which rows of a log have a record. It is kept on disk, so that memory does not grow with the log."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from headtrace.audit.reading import Row
from headtrace.audit.record import AuditRecord

_LOOK_AHEAD = 1000  # rows that are entered at a time, in search of a record's row beyond --limit
_TABLES = """
CREATE TABLE rows (place INTEGER PRIMARY KEY, digest TEXT, id TEXT, line INT, is_done INT DEFAULT 0);
CREATE INDEX by_content ON rows (digest, is_done);
CREATE INDEX by_line ON rows (line, id);
CREATE TABLE records (place INTEGER PRIMARY KEY, json BLOB);
"""


class Match(NamedTuple):
    """The row that a stored record is of."""

    place: int
    digest: str
    id: str  # as JSON
    line: int
    is_done: bool


class Ledger:
    """The log's rows as this run first read them, and the record of each that has one."""

    def __init__(self, rows: Iterator[Row], limit: int | None) -> None:
        self._rows = rows
        self._database = sqlite3.connect("")  # an unnamed one is deleted on closing
        self._database.executescript(_TABLES)
        self.total = self._enter(limit)  # the rows that this run is to audit

    def close(self) -> None:
        """Delete it."""
        self._database.close()

    def _enter(self, most: int | None) -> int:
        rows = ((row.place, row.digest, json.dumps(row.id), row.raw.number) for row in self._rows)
        entry = "INSERT INTO rows (place, digest, id, line) VALUES (?, ?, ?, ?)"
        return self._database.executemany(entry, islice(rows, most)).rowcount

    def match(self, record: AuditRecord) -> Match | None:
        """Find the record's row: where it was or, in a log that has gained rows, wherever it is now."""
        while not (found := self._find(record)) and self._enter(_LOOK_AHEAD) > 0:
            pass
        return found

    def _find(self, record: AuditRecord) -> Match | None:
        where = record.line, json.dumps(record.id)
        found = self._first("INDEXED BY by_line WHERE line = ? AND id = ? AND digest = ?", *where, record.row)
        if not found or found.is_done:
            return self._first("WHERE digest = ? AND is_done = 0", record.row) or found
        return found

    def _first(self, condition: str, *values: object) -> Match | None:
        found = self._database.execute(
            f"SELECT * FROM rows {condition} ORDER BY place LIMIT 1", values
        ).fetchone()
        return found and Match(*found)

    def adopt(self, record: AuditRecord, line: bytes, row: Match) -> None:
        """Keep a stored record, under its row's present line and id."""
        if not is_in_place(record, row):
            line = replace(record, id=json.loads(row.id), line=row.line).to_json().encode()
        self.add(row.place, line)

    def add(self, place: int, line: bytes) -> None:
        """Keep a row's record."""
        self._database.execute("UPDATE rows SET is_done = 1 WHERE place = ?", [place])
        self._database.execute("INSERT INTO records VALUES (?, ?)", [place, line.strip()])

    def digest_at(self, place: int) -> str:
        """The digest that the row had."""
        return self._value("SELECT digest FROM rows WHERE place = ?", place)

    def is_due(self, place: int) -> bool:
        """Whether this run has yet to trace the row."""
        return place <= self.total and not self._value("SELECT is_done FROM rows WHERE place = ?", place)

    def count_done(self) -> int:
        """How many of this run's rows have a record."""
        return self._value("SELECT count(*) FROM records WHERE place <= ?", self.total)

    def _value(self, query: str, value: int) -> Any:
        return self._database.execute(query, [value]).fetchone()[0]

    def lines(self) -> Iterator[bytes]:
        """The records in the log's order."""
        return (line + b"\n" for (line,) in self._database.execute("SELECT json FROM records ORDER BY place"))

    def shared_ids(self) -> str:
        """A note on the ids that several rows have, or "" if there are none."""
        shared = self._database.execute(
            "SELECT id, min(line), max(line), count(*) OVER (), sum(count(*)) OVER () FROM rows "
            "WHERE place <= ? GROUP BY trim(id, '\"') HAVING count(*) > 1 ORDER BY min(place) LIMIT 1",
            [self.total],
        ).fetchone()
        if not shared:
            return ""
        example, first, last, ids, rows = shared
        return (
            f"{rows:,} rows have {ids:,} duplicate id{'s' * (ids > 1)}, such as {json.loads(example)!r} at "
            f"lines {first} and {last}. Each row has its own record, so tell them apart by their line."
        )


def is_in_place(record: AuditRecord, row: Match) -> bool:
    """Whether the record has its row's present line and id."""
    return (record.line, json.dumps(record.id)) == (row.line, row.id)
