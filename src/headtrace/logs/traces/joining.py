"""Join the rows of each trace, which come in any order, into a row for each answer."""

import logging
import pickle
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from headtrace.logs import RawRow, stream_records
from headtrace.logs.traces.batches import batch_files
from headtrace.logs.traces.spans import Span
from headtrace.logs.traces.tools import BATCH, spans_in
from headtrace.logs.traces.trace import Trace

_Part = tuple[RawRow, Span | None]  # a span with its place, or a row that is no span


def joined_records(path: Path, others: Sequence[Path] = ()) -> Iterator[RawRow]:
    """As `stream_records`, but a trace's rows give way to its answers, where the first of them stood.

    `others` are further files of the same batch.
    """
    with closing(stream_records(path)) as rows:
        for row in rows:
            if spans := spans_in(row.fields):
                break
            yield row
        else:
            return
        source, name = spans[0].source, str(path)
        rest: Iterable[RawRow] = chain([row], rows)
        if source == BATCH and (files := batch_files([path, *others])) != [path]:
            rest, name = chain.from_iterable(map(stream_records, files)), " with ".join(map(str, files))
        # An unnamed database lives on disk, and is deleted on closing.
        with closing(sqlite3.connect("", check_same_thread=False)) as store:
            has_content = _spill(rest, store)
            note = partial(_note, path.resolve(), path.stat().st_size)
            if has_content:
                note(f"{name} is read as {source}.")
            yield from _answers(store, note) if has_content else _unjoined(store)


def _spill(rows: Iterable[RawRow], store: sqlite3.Connection) -> bool:
    """Store each part under the place of its trace's first one. Tell whether any span is about an answer."""
    store.execute("CREATE TABLE traces (name BLOB PRIMARY KEY, first INT) WITHOUT ROWID")
    store.execute("CREATE TABLE parts (place INTEGER PRIMARY KEY, first INT, part BLOB)")
    store.execute("CREATE INDEX by_trace ON parts (first)")
    has_content = False
    for place, (row, span) in enumerate(chain.from_iterable(map(_parts, rows))):
        first = place
        if span:  # the spans of a row with no trace's id belong to that row alone
            name = (span.trace or row.where).encode(errors="surrogatepass")
            store.execute("INSERT OR IGNORE INTO traces VALUES (?, ?)", (name, place))
            (first,) = store.execute("SELECT first FROM traces WHERE name = ?", (name,)).fetchone()
        has_content |= bool(span and span.has_content)
        store.execute("INSERT INTO parts VALUES (?, ?, ?)", (place, first, pickle.dumps((row, span))))
    return has_content


def _parts(row: RawRow) -> list[_Part]:
    return [(row._replace(fields={}), span) for span in spans_in(row.fields)] or [(row, None)]


def _unjoined(store: sqlite3.Connection) -> Iterator[RawRow]:
    """Spans with attributes of the user's own are plain rows, for `--column` to look into."""
    for (stored,) in store.execute("SELECT part FROM parts ORDER BY place"):
        row, span = pickle.loads(stored)
        yield row._replace(fields=dict(span.fields)) if span else row


def _answers(store: sqlite3.Connection, note: Callable[[str], None]) -> Iterator[RawRow]:
    remarks = Counter[str]()
    for _, group in groupby(
        store.execute("SELECT first, part FROM parts ORDER BY first, place"), itemgetter(0)
    ):
        parts: list[_Part] = [pickle.loads(stored) for _, stored in group]
        row, spans = parts[0][0], [span for _, span in parts if span]
        if not spans:
            yield row
            continue
        trace = Trace(spans)
        yield from (row._replace(fields=fields) for fields in trace.rows())
        remarks += trace.remarks
    for remark, count in remarks.items():
        note(f"{remark}: {count:,}.")


@lru_cache(maxsize=4)
def _note(log: Path, size: int, text: str) -> None:
    """Once for each state of a log, which is read several times in a row."""
    logging.getLogger("headtrace").warning("%s", text)
