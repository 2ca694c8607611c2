"""Rows from CSV, TSV, xlsx and Parquet."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any, TextIO

from headtrace.documents.office.workbooks import Merged, read_sheets
from headtrace.errors import InputError, first_line
from headtrace.logs.names import is_documents, is_known, is_question
from headtrace.logs.raw import CODE_FENCE, MAX_ROW_CHARACTERS, TOO_LONG, RawRow, bounded_lines, raw_row

_DELIMITERS = ",\t;"
_SAMPLE = 30  # rows among which the header is sought
_Record = tuple[int, list[str] | csv.Error]  # its first line, and its cells or its row's fault


def delimited_rows(text: TextIO, path: Path) -> Iterator[RawRow]:
    """The delimiter is the one that gives most known column names, and then the most even rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))

    def records(delimiter: str, quoting: Any = csv.QUOTE_MINIMAL) -> Iterator[_Record]:
        text.seek(0)
        lines = bounded_lines(text, MAX_ROW_CHARACTERS)
        return _records(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != "\t")

    def fit(delimiter: str) -> tuple[int, int]:
        sample = [cells for _, cells in islice(records(delimiter), _SAMPLE) if isinstance(cells, list)]
        widths = Counter(len(cells) for cells in sample if len(cells) > 1)
        known = max((sum(map(is_known, cells)) for cells in sample), default=0)
        return known, max(widths.values(), default=0)

    def quotes_nothing() -> bool:
        """As many TSV files do. There every line is a whole row, and reading quotes would break some."""
        raw = islice(records("\t", csv.QUOTE_NONE), 1000)
        widths = {line: len(cells) if isinstance(cells, list) else 0 for line, cells in raw}
        starts = [line for line, cells in islice(records("\t"), len(widths)) if isinstance(cells, list)]
        return len(set(widths.values()) - {0}) == 1 and starts != list(widths)

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    if not any(fits[delimiter]):
        if any(str(cells) == TOO_LONG for _, cells in islice(records(delimiter), _SAMPLE)):
            raise InputError(f"A line of {path} {TOO_LONG}")
        raise InputError(f"{path} has no columns. Give JSON, JSON Lines, CSV, TSV, Parquet or xlsx.")
    is_raw = delimiter == "\t" and quotes_nothing()
    return _under_header(records(delimiter, csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL), path, "line")


def _records(lines: Iterator[str | None], **dialect: Any) -> Iterator[_Record]:
    """After a fault, go on at the record's second line: a stray quotation mark must not swallow rows."""
    again, taken, number = deque[str | None](), list[str | None](), 1

    def fed() -> Iterator[str]:
        while (line := again.popleft() if again else next(lines, "")) != "":
            taken.append(line)
            if line is None:
                raise csv.Error
            # Files that were joined end to end keep each one's BOM.
            yield line.removeprefix("\ufeff") if len(taken) == 1 else line

    while True:
        try:
            for cells in csv.reader(fed(), strict=True, **dialect):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            is_too_long = taken[-1] is None or "field limit" in str(error)
            fault = TOO_LONG if is_too_long else f"is not valid CSV: {error}. Check its quotation marks."
            yield number, csv.Error(fault)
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
        yield from _gathered(_under_header(chain(heads[name], sheets[name]), path, "row", ragged=True))


def _gathered(rows: Iterator[RawRow]) -> Iterator[RawRow]:
    """A question and its answer may be merged down beside a column with one document in each row."""
    held = next(rows, None)
    if held is None:
        return
    for row in rows:
        known = {name: cell for name, cell in row.fields.items() if is_known(name) and cell}
        own = [name for name, cell in known.items() if not isinstance(cell, Merged)]
        if len(own) == 1 and is_documents(own[0]) and any(map(is_question, known)) and not held.fault:
            earlier = held.fields[own[0]]
            held.fields[own[0]] = [*([earlier] if isinstance(earlier, str) else earlier), known[own[0]]]
        else:
            yield held
            held = row
    yield held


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


def _filled(cells: Sequence[str] | csv.Error) -> int:
    return 0 if isinstance(cells, csv.Error) else sum(bool(cell.strip()) for cell in cells)


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_header_again(cells: Sequence[str], header: Sequence[str]) -> bool:
    """As where files were joined end to end. Their columns may differ in order and in number."""
    old, new = ({name for name in names if name} for names in (header, _names(cells)))
    return old <= new or (new < old and sum(map(is_known, new)) > 1)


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
    header = _names(readable[top])
    titles = [cells for at, cells in readable.items() if at < top]
    for number, cells in chain(sample[top + 1 :], rest):
        needed = 0 if ragged else max(at for at, name in enumerate(header) if name) + 1
        if isinstance(cells, csv.Error):
            yield RawRow(path, unit, number, {}, str(cells))
        elif _is_header_again(cells, header):
            header = _names(cells)
        elif cells in titles or (len(cells) == 1 and not ragged and CODE_FENCE.fullmatch(cells[0])):
            continue
        elif len(cells) < needed or _filled(cells[len(header) :]):
            fault = (
                f"has {len(cells)} cells under {len(header)} names. Quote any cell that holds the separator."
            )
            yield RawRow(path, unit, number, {}, fault)
        else:
            yield _named(RawRow(path, unit, number, {}), header, cells)


def _named(row: RawRow, header: Sequence[str], cells: Sequence[str]) -> RawRow:
    """A name may come twice over the same text, as where pandas writes its index beside that column."""
    for name, cell in zip(header, chain(cells, repeat("")), strict=False):
        if name and row.fields.setdefault(name, cell) != cell:
            return row._replace(fields={}, fault=f"differs in two columns named {name!r}. Rename one.")
    return row
