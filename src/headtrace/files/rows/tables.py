"""Rows from CSV, TSV, xlsx and Parquet."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

from headtrace.errors import InputError, first_line
from headtrace.files.rows.names import is_known
from headtrace.files.rows.raw import MAX_ROW_CHARACTERS, RawRow, raw_row
from headtrace.files.workbooks import read_sheets

_DELIMITERS = ",\t;"
_SAMPLE = 30  # rows among which the header is sought
_Record = tuple[int, Sequence[Any] | csv.Error]  # its first line, and its cells


def delimited_rows(text: TextIO, path: Path) -> Iterator[RawRow]:
    """The delimiter is the one that gives most known column names, and then the most even rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))

    def records(delimiter: str, quoting: Any = csv.QUOTE_MINIMAL) -> Iterator[_Record]:
        text.seek(0)
        return _records(iter(text), delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != "\t")

    def fit(delimiter: str) -> tuple[int, int]:
        sample = [cells for _, cells in islice(records(delimiter), _SAMPLE) if isinstance(cells, list)]
        widths = Counter(len(cells) for cells in sample if len(cells) > 1)
        known = max((sum(map(is_known, cells)) for cells in sample), default=0)
        return known, max(widths.values(), default=0)

    delimiter = max(_DELIMITERS, key=fit)
    if not fit(delimiter)[1]:
        raise InputError(f"{path} has no columns. Give JSON, JSON Lines, CSV, TSV, Parquet or xlsx.")
    # Many TSV files quote nothing. There every line is a whole row, and reading quotes would break some.
    raw = list(islice(records(delimiter, csv.QUOTE_NONE), 1000))
    widths = {len(cells) for _, cells in raw if isinstance(cells, list) and cells}
    starts = [line for line, cells in islice(records(delimiter), len(raw)) if isinstance(cells, list)]
    is_raw = delimiter == "\t" and len(widths) == 1 and starts != [line for line, _ in raw]
    return _under_header(records(delimiter, csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL), path, "line")


def _records(lines: Iterator[str], **dialect: Any) -> Iterator[_Record]:
    """After a fault, go on at the record's second line: a stray quotation mark must not swallow rows."""
    again, taken, number = deque[str](), list[str](), 1

    def fed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(fed(), strict=True, **dialect):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            yield number, error
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()


def workbook_rows(file: IO[bytes], path: Path) -> Iterator[RawRow]:
    """The rows of the one visible sheet that has any. Sheets with known column names come first."""
    sheets = {name: (row for row in enumerate(rows, 1) if row[1]) for name, rows in read_sheets(file, path)}
    heads = {name: list(islice(rows, _SAMPLE)) for name, rows in sheets.items()}
    filled = [name for name, rows in heads.items() if any(_filled(cells) for _, cells in rows)]
    named = [name for name in filled if any(sum(map(is_known, cells)) > 1 for _, cells in heads[name])]
    if len(chosen := named or filled) > 1:
        raise InputError(f"{path} has rows on several sheets: {', '.join(chosen)}. Hide all but one.")
    for name in chosen:
        yield from _under_header(chain(heads[name], sheets[name]), path, "row", ragged=True)


def parquet_rows(file: IO[bytes], path: Path) -> Iterator[RawRow]:
    """Read in small batches, so that a file may be larger than memory."""
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(file, buffer_size=2**20).iter_batches(256, use_threads=False)
        for number, row in enumerate(chain.from_iterable(map(_plain, batches)), 1):
            yield raw_row(path, "row", number, row)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {first_line(error)}. Copy it again.") from error


def _plain(batch: Any) -> list[dict[str, Any]]:
    """Python's times have no nanoseconds."""
    import pyarrow

    fields = [
        field.with_type(pyarrow.string()) if pyarrow.types.is_timestamp(field.type) else field
        for field in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields)).to_pylist()


def _filled(cells: Sequence[Any] | csv.Error) -> int:
    return 0 if isinstance(cells, csv.Error) else sum(bool(str(cell).strip()) for cell in cells)


def _under_header(
    records: Iterable[_Record], path: Path, unit: str, ragged: bool = False
) -> Iterator[RawRow]:
    """Blank rows and titles above the header are skipped. `ragged` rows may leave out empty last cells."""
    rest = (record for record in records if isinstance(record[1], csv.Error) or _filled(record[1]))
    sample = list(islice(rest, _SAMPLE))
    readable = {at: cells for at, (_, cells) in enumerate(sample) if not isinstance(cells, csv.Error)}
    if not readable:
        return
    named = (at for at, cells in readable.items() if sum(map(is_known, cells)) > 1)
    # Otherwise, the first row that is about as full as the fullest: pandas leaves its index column unnamed.
    fullest = max(map(_filled, readable.values()))
    full = (at for at, cells in readable.items() if _filled(cells) >= min(fullest, max(2, fullest - 1)))
    top = next(chain(named, full))
    header = [str(cell).strip().lower() for cell in readable[top]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    needed = 0 if ragged else max(at for at, name in enumerate(header) if name) + 1
    for number, cells in chain(sample[top + 1 :], rest):
        if isinstance(cells, csv.Error):
            yield RawRow(path, unit, number, {}, f"is not valid CSV: {cells}. Check its quotation marks.")
        elif len(cells) < needed or _filled(cells[len(header) :]):
            fault = (
                f"has {len(cells)} cells under {len(header)} names. Quote any cell that holds the separator."
            )
            yield RawRow(path, unit, number, {}, fault)
        else:
            padded = zip(header, [*cells, *[""] * len(header)], strict=False)
            yield RawRow(path, unit, number, {name: cell for name, cell in padded if name})
